"""Drive real Pi, the CLI and the sidecar in a scratch home, against a scripted model on loopback."""

from __future__ import annotations

import io
import itertools
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import chdir, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest

from support import ROOT

EXTENSION = ROOT / "src" / "pi_memory" / "extension" / "index.ts"
_LEADING_OUT = (
    *("PI_", "OPENAI_", "GIT_DIR", "GIT_WORK", "XDG_CONFIG", "XDG_BIN", "XDG_DATA", "HF_HUB_CACHE"),
    *("CLAUDE", "ANTHROPIC_", "CODEX_", "GEMINI_", "GOOGLE_", "OPENCODE"),
)


@dataclass
class Reply:
    """One scripted answer. A plain string stands for Reply(text)."""

    text: str = ""
    tool_calls: list[tuple[str, dict]] = field(default_factory=list)
    delay: float = 0.0
    prompt_tokens: int | None = None  # report a big number to trigger auto-compaction
    status: int = 200  # anything else sends `text` as an HTTP error
    finish_reason: str = "stop"


def tool(name: str, /, **arguments) -> Reply:
    return Reply(tool_calls=[(name, arguments)])


def text_of(message: dict) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def system(request):
    return text_of(request["messages"][0])


def talk(request):
    """All but the system prompt."""
    return "\n".join(map(text_of, request["messages"][1:]))


def is_prefix(earlier: dict, later: dict) -> bool:
    """True when `later` only appends to `earlier`, as a provider's prompt cache needs."""
    head = earlier["messages"]
    return earlier.get("tools") == later.get("tools") and later["messages"][: len(head)] == head


def is_summary_request(request: dict) -> bool:
    """True for the calls Pi's own compaction makes."""
    return not request.get("tools") and "summariz" in text_of(request["messages"][0]).lower()


def read_jsonl(path: str | Path) -> list[dict]:
    return [json.loads(line) for line in Path(path).read_bytes().split(b"\n") if line.strip()]


class MockLLM:
    """OpenAI-compatible chat server; each request lands in `requests` (its body), `keys` and `headers`.

    Answers come from `script` in order, then from `default` (a reply, or a
    function from the request body to a reply).
    """

    def __init__(
        self,
        script: Iterable[Reply | str] = (),
        default: Reply | str | Callable[[dict], Reply | str] = "ok",
    ):
        self.script = deque(script)
        self.default = default
        self.requests: list[dict] = []
        self.keys: list[str | None] = []
        self.headers: list[dict] = []
        self._lock = threading.Lock()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                server.keys.append(self.headers["Authorization"])
                server.headers.append({name.lower(): value for name, value in self.headers.items()})
                status, kind, payload = server._answer(body)
                try:
                    self.send_response(status)
                    self.send_header("Content-Type", kind)
                    self.send_header("Content-Length", str(len(payload)))
                    self.end_headers()
                    self.wfile.write(payload)
                except ConnectionError:
                    pass  # Pi aborted the turn

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _answer(self, body: dict) -> tuple[int, str, bytes]:
        with self._lock:
            self.requests.append(body)
            number = len(self.requests)
            reply = self.script.popleft() if self.script else self.default
        if callable(reply):
            reply = reply(body)
        if isinstance(reply, str):
            reply = Reply(reply)
        time.sleep(reply.delay)
        if reply.status != 200:
            error = json.dumps({"error": {"message": reply.text}})
            return reply.status, "application/json", error.encode()

        delta: dict = {"role": "assistant", "content": reply.text}
        if not body.get("stream"):
            choice = {"index": 0, "message": delta, "finish_reason": reply.finish_reason}
            return 200, "application/json", json.dumps({"choices": [choice]}).encode()
        if reply.tool_calls:
            delta["tool_calls"] = [
                {
                    "index": i,
                    "id": f"call_{number}_{i}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for i, (name, arguments) in enumerate(reply.tool_calls)
            ]
        used = reply.prompt_tokens or len(json.dumps(body["messages"])) // 4
        usage = {"prompt_tokens": used, "completion_tokens": 5, "total_tokens": used + 5}
        finish = "tool_calls" if reply.tool_calls else reply.finish_reason
        base = {"id": f"mock-{number}", "object": "chat.completion.chunk", "model": body["model"]}
        chunks = [
            {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {**base, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
        ]
        stream = "".join(f"data: {json.dumps(c)}\n\n" for c in chunks) + "data: [DONE]\n\n"
        return 200, "text/event-stream", stream.encode()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.close()


def until(check, timeout=60):
    """What `check` returns once that is true. For work that happens in the background."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"never came true: {check}"
        time.sleep(0.05)
    return result


def git(cwd, *args):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    return subprocess.run(
        ["git", *identity, *map(str, args)], cwd=cwd, check=True, capture_output=True, text=True
    ).stdout


def repo(path, remote=None):
    path.mkdir(parents=True, exist_ok=True)
    git(path, "init", "-q")
    git(path, "commit", "-q", "--allow-empty", "-m", "first")
    if remote:
        git(path, "remote", "add", "origin", remote)
    return path


def isolate(monkeypatch, home: Path) -> None:
    """Make `home` the home and working folder, and drop the variables that would lead out of it."""
    for name in list(os.environ):
        if name.startswith(_LEADING_OUT):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("PI_OFFLINE", "1")
    monkeypatch.setenv("PI_MEMORY_SKIP_SCHEDULER_SYNC", "1")
    monkeypatch.setenv("PI_MEMORY_AUTO_SYNC", "0")  # so that a test decides when its machines sync
    monkeypatch.chdir(home)


def files_holding(folder: Path, text: str) -> list[Path]:
    """The files anywhere under `folder`, databases included, whose bytes hold the text."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a running sidecar's temporary file
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found


class Sandbox:
    """A home folder with one project, whose Pi knows only the scripted model.

    The extension is installed, and runs the Python of these tests. The helper model is off until a test
    sets `env`, so that no background call takes a scripted reply. So are its batches of cues.
    """

    def __init__(self, llm: MockLLM, home: Path):
        self.llm, self.home = llm, home
        self.agent_dir = home / ".pi" / "agent"
        self.folder = home / ".pi" / "pi-memory-data"
        self.project = home / "project"
        for folder in (self.agent_dir, self.project):
            folder.mkdir(parents=True)
        models = [
            {"id": name, "contextWindow": 128000, "input": ["text", "image"]} for name in ("mock-1", "small")
        ]
        provider = {"baseUrl": llm.url, "api": "openai-completions", "apiKey": "unused", "models": models}
        (self.agent_dir / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))
        self.settings = {"defaultProvider": "mock", "defaultModel": "mock-1", "retry": {"enabled": False}}
        self.configure(extensions=[str(EXTENSION)], compaction={"keepRecentTokens": 1})
        self.env = os.environ | {
            "PI_CODING_AGENT_DIR": str(self.agent_dir),
            "PI_SKIP_VERSION_CHECK": "1",
            "PI_MEMORY_PYTHON": sys.executable,
            "PI_MEMORY_HELPER_MODEL": "off",
            "PI_MEMORY_WRITE_CUES": "0",
            "PI_MEMORY_PREFLIGHT_BUDGET_MS": "1500",
            "PI_MEMORY_IDLE_MINUTES": "3",
        }

    @property
    def pi(self) -> str:
        program = shutil.which("pi")
        assert program, "Pi is missing: run scripts/test"
        return program

    def configure(self, **settings) -> None:
        self.settings |= settings
        (self.agent_dir / "settings.json").write_text(json.dumps(self.settings))

    def set(self, **settings) -> None:
        self.env |= {f"PI_MEMORY_{name.upper()}": str(value) for name, value in settings.items()}

    def run(self, *command, stdin="", cwd=None, env=None, timeout=120) -> subprocess.CompletedProcess:
        return subprocess.run(
            list(map(str, command)),
            input=stdin,
            cwd=cwd or self.project,
            env=self.env | (env or {}),
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            check=False,
        )

    def cli(self, *args, **options) -> subprocess.CompletedProcess:
        return self.run(sys.executable, "-m", "pi_memory", *args, **options)

    def json(self, *args, **options):
        done = self.cli(*args, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def texts(self, *args, **options) -> list[str]:
        return [entry["text"] for entry in self.json("list", *args, **options)]

    def ask(self, prompt: str, *flags, **options) -> dict:
        """Run `pi -p`, and return the first request that the model got."""
        since = len(self.llm.requests)
        done = self.run(self.pi, *flags, "-p", "--", prompt, **options)
        assert done.returncode == 0, done.stderr
        return self.llm.requests[since]

    def rpc(self, *flags, on_dialog: Callable[[dict], dict] | None = None) -> Rpc:
        return Rpc(self, flags, on_dialog)

    def sidecar(self) -> Frames:
        """Start the sidecar unless it runs, connect, and wait until the embedder is loaded."""
        self.start_sidecar()
        frames = self.connect()
        assert frames.call("reindex")["type"] == "reindex_ok"
        return frames

    def start_sidecar(self) -> subprocess.Popen:
        """Run `pi-memory serve`, and wait for nothing."""
        return subprocess.Popen([sys.executable, "-m", "pi_memory", "serve"], cwd=self.home, env=self.env)

    def connect(self) -> Frames:
        """A new connection to the sidecar, as soon as it listens."""

        def attempt():
            with suppress(OSError):
                return Frames(json.loads((self.folder / "local" / "sidecar.json").read_bytes())["socket"])

        return until(attempt)

    def new_project(self) -> Path:
        """An empty folder, which is a project that nothing has used yet."""
        return Path(tempfile.mkdtemp(prefix="project-", dir=self.home))

    def session_files(self) -> list[Path]:
        return sorted(self.agent_dir.glob("sessions/*/*.jsonl"))

    def close(self) -> None:
        if (self.folder / "local" / "sidecar.lock").exists():
            self.cli("stop", cwd=self.home)


class Terminal(Sandbox):
    """A sandbox whose commands run inside the test's own process, which is ten times as fast.

    A command swaps this process's environment, folder and streams while it runs, so use it from one thread.
    `run` still starts a real process. The embedder is `hash` until a test sets another.
    """

    def __init__(self, llm: MockLLM, home: Path):
        super().__init__(llm, home)
        self.set(embedder="hash")

    def cli(self, *args, stdin="", cwd=None, env=None) -> subprocess.CompletedProcess:
        command = ["pi-memory", *map(str, args)]
        streams = {"stdin": stdin.encode(), "stdout": b"", "stderr": b""}
        streams = {name: io.TextIOWrapper(io.BytesIO(data), "utf-8") for name, data in streams.items()}
        with (
            mock.patch.dict(os.environ, self.env | (env or {}), clear=True),
            mock.patch.multiple(sys, argv=command, **streams),
            chdir(cwd or self.project),
            pytest.raises(SystemExit) as ended,
        ):
            runpy.run_module("pi_memory", run_name="__main__")
        for stream in streams.values():
            stream.flush()
        out, err = (streams[name].buffer.getvalue().decode() for name in ("stdout", "stderr"))
        return subprocess.CompletedProcess(command, ended.value.code or 0, out, err)


@contextmanager
def shared_sidecar(tmp_path_factory, embedder: str, **env):
    """A `Terminal` whose sidecar is running, for a module's fixture. Give each test a `new_project`."""
    with MockLLM() as llm:
        with pytest.MonkeyPatch.context() as monkeypatch:
            isolate(monkeypatch, home := tmp_path_factory.mktemp("h"))
            terminal = Terminal(llm, home)
        terminal.set(embedder=embedder)
        terminal.env |= env
        terminal.start_sidecar()
        try:
            with closing(terminal.connect()) as frames:
                frames.call("reindex")  # answered once the embedder has loaded, or failed to
            yield terminal
        finally:
            terminal.close()


class Frames:
    """One connection to the sidecar."""

    def __init__(self, path: str):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self._lines = self.socket.makefile("rb")

    def read(self) -> dict:
        return json.loads(self._lines.readline())

    def send(self, kind: str, **fields) -> None:
        self.socket.sendall(json.dumps({"type": kind, **fields}, default=str).encode() + b"\n")

    def call(self, kind: str, **fields) -> dict:
        self.send(kind, **fields)
        return self.read()

    def close(self) -> None:
        self._lines.close()
        self.socket.close()


class Rpc:
    """One `pi --mode rpc` process; every record it prints lands in `events`.

    `on_dialog` answers extension dialogs with {"value": ...} or {"confirmed": ...};
    without it they are cancelled.
    """

    def __init__(self, box: Sandbox, flags=(), on_dialog=None):
        self.events: list[dict] = []
        self._on_dialog = on_dialog or (lambda request: {"cancelled": True})
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        self._write_lock = threading.Lock()
        self._ended = False
        fd, self._stderr_path = tempfile.mkstemp(dir=box.home, suffix=".stderr")
        self.process = subprocess.Popen(
            [box.pi, "--mode", "rpc", "-e", str(Path(__file__).parent / "reload.ts"), *map(str, flags)],
            cwd=box.project,
            env=box.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=fd,
        )
        os.close(fd)
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def stderr(self) -> str:
        return Path(self._stderr_path).read_text(errors="replace")

    def _read(self) -> None:
        try:
            with self.process.stdout as lines:
                for line in lines:
                    event = json.loads(line)
                    with self._changed:
                        self.events.append(event)
                        self._changed.notify_all()
                    if event.get("method") in ("select", "confirm", "input", "editor"):
                        answer = self._on_dialog(event)
                        self._write({"type": "extension_ui_response", "id": event["id"], **answer})
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _write(self, record: dict) -> None:
        with self._write_lock:
            self.process.stdin.write(json.dumps(record).encode() + b"\n")
            self.process.stdin.flush()

    def wait(self, since: int = 0, timeout: float = 30, **fields) -> dict:
        """Return the first event from index `since` on that has all of `fields`."""

        def find():
            return next((e for e in self.events[since:] if fields.items() <= e.items()), None)

        with self._changed:
            self._changed.wait_for(lambda: find() or self._ended, timeout)
            if event := find():
                return event
        why = "Pi's output ended" if self._ended else f"nothing within {timeout}s"
        raise TimeoutError(f"waiting for {fields}: {why}; stderr: {self.stderr[-2000:]}")

    def send(self, command: str, **fields) -> str:
        """Send a command without waiting; return its id."""
        request_id = f"r{next(self._ids)}"
        self._write({"id": request_id, "type": command, **fields})
        return request_id

    def call(self, command: str, timeout: float = 30, **fields):
        """Send a command and return its `data`; raise if Pi refuses it."""
        response = self.wait(timeout=timeout, type="response", id=self.send(command, **fields))
        if not response["success"]:
            raise RuntimeError(f"{command}: {response.get('error')}")
        return response.get("data")

    def prompt(self, message: str, timeout: float = 30) -> list[dict]:
        """Send a prompt or slash command, wait until it is done, return its events."""
        since = len(self.events)
        if self.call("prompt", timeout, message=message)["disposition"] != "handled":
            self.wait(since, timeout, type="agent_settled")
        return self.events[since:]

    def reload(self) -> None:
        """What /reload does in Pi's screen; RPC has no such command of its own."""
        self.prompt("/test-reload")

    def notices(self, since: int = 0) -> list[str]:
        return [event["message"] for event in self.events[since:] if event.get("method") == "notify"]

    def say(self, command: str) -> str:
        """Run a slash command, and return what it told the user."""
        since = len(self.events)
        self.prompt(command, 60)
        return "\n".join(self.notices(since))

    def close(self, timeout: float = 10) -> int:
        """Close stdin (Pi's orderly exit) and return the exit status."""
        try:
            self.process.stdin.close()
            return self.process.wait(timeout)
        except (subprocess.TimeoutExpired, BrokenPipeError):
            self.process.kill()
            return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.close()


class Dialogs:
    """Answers Pi's dialogs from `answers`: a list's option by a part of it, a text, or yes or no."""

    def __init__(self):
        self.answers = deque()
        self.seen = []

    def __call__(self, request: dict) -> dict:
        self.seen.append(request)
        answer = self.answers.popleft() if self.answers else None
        if request["method"] == "select":
            answer = next((option for option in request["options"] if answer and answer in option), None)
        if answer is None:
            return {"cancelled": True}
        return {"confirmed" if request["method"] == "confirm" else "value": answer}
