"""Drive learning from outside: Pi session files, a memory folder seen through the CLI, and a sidecar."""

import itertools
import json
import queue
import re
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import datetime, timedelta
from types import SimpleNamespace

from pi_memory import Memory

from support.harness import read_jsonl, text_of, until

EMPTY_EXPORT = "## Memory Export"
_numbers = itertools.count(1)


def export(*facts, section="Findings"):
    """A Memory Export, as a model writes it."""
    return "\n".join([EMPTY_EXPORT, f"### {section}", *(f"- {fact}" for fact in facts)])


def days_ago(days):
    """A local time, as the memory folder's files hold it."""
    return (datetime.now() - timedelta(days=days)).isoformat(timespec="milliseconds")


def prompt_of(request):
    """The last message of a request to the scripted model."""
    return text_of(request["messages"][-1])


def shown_in(request):
    """The entries that a request shows the model: each id by its text."""
    found = re.findall(r'<entry id="(\S+)"[^>]*>(.*?)</entry>', prompt_of(request), re.S)
    return {text: entry_id for entry_id, text in found}


def _variables(settings):
    return {f"PI_MEMORY_{name.upper()}": str(value) for name, value in settings.items()}


class SessionFile:
    """A session file in Pi's format, written one record at a time."""

    def __init__(self, folder, cwd):
        number = next(_numbers)
        self.id, self.path, self.cwd = f"session-{number}", folder / f"{number}.jsonl", cwd
        self._last_id = None
        self.days_ago = 0
        """How long ago the next records are written."""
        self.write(
            {"type": "session", "version": 3, "id": self.id, "timestamp": days_ago(0), "cwd": str(cwd)}
        )

    def write(self, record):
        """Append a record as it is."""
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def add(self, kind, **fields):
        """Append a child of the last record, and return its id."""
        record = {"type": kind, "id": f"{next(_numbers):08x}", "parentId": self._last_id}
        record |= {"timestamp": days_ago(self.days_ago)} | fields
        self.write(record)
        self._last_id = record["id"]
        return record["id"]

    def say(self, text, role="user", **fields):
        """Append a message, and return its id."""
        return self.add(
            "message", message={"role": role, "content": [{"type": "text", "text": text}]} | fields
        )

    def run_command(self, command, error=None, provider="mock"):
        """Append a shell call and its result, which is a failure if there is an `error`."""
        call = {"type": "toolCall", "id": f"call-{next(_numbers)}", "name": "bash"}
        content = [call | {"arguments": {"command": command}}]
        self.say("", "assistant", content=content, provider=provider, model="mock-1")
        self.say(error or "FINE", "toolResult", toolCallId=call["id"], isError=error is not None)

    def compact(self, first_kept, memory_export=None, summary="## Goal\nGo on.", **fields):
        """Append a compaction of all before the record `first_kept`, and return its id."""
        details = {"memoryExport": memory_export} if memory_export else {}
        return self.add("compaction", summary=summary, firstKeptEntryId=first_kept, details=details, **fields)


class LearningFolder:
    """A `Terminal`'s memory folder, with the scripted model as its helper on an OpenAI-compatible server.

    It is driven only through commands, frames, `Memory` and the documented files.
    """

    def __init__(self, terminal):
        self.terminal, self.llm = terminal, terminal.llm
        self.home, self.cwd = terminal.home, terminal.project
        self.set = terminal.set
        self.set(helper_model="", openai_compat_model="small", openai_compat_base_url=self.llm.url)
        self.use_folder(terminal.folder)
        self.llm.default = EMPTY_EXPORT

    def use_folder(self, root):
        """Work on the memory folder at `root` from now on."""
        self.root, self.main = root, root / "MEMORY.md"
        self.queue_file = root / ".memory_shutdown_queue.jsonl"
        self.set(agent_dir=root)

    def save(self, *texts, section="Findings", project_id="", user=False, done=False, days=1):
        """Append entries to a scope's Markdown: a model's, unless `user`. Returns each one's id and text."""
        path = self.root / "projects" / project_id / "MEMORY.md" if project_id else self.main
        path.parent.mkdir(parents=True, exist_ok=True)
        saved = [SimpleNamespace(id=secrets.token_hex(6), text=text) for text in texts]
        bullet = "- " + ("[x] " if done else "") + ("[user] " if user else "")
        fields = ("user " if user else "") + f"ts:{days_ago(days)}"
        with path.open("a", encoding="utf-8") as file:
            file.write(f"## {section}\n")
            file.writelines(f"{bullet}{entry.text} <!-- id:{entry.id} {fields} -->\n" for entry in saved)
        return saved

    def open(self):
        """The public `Memory`. Unlike a command, it may be used from any thread."""
        return Memory(self.root, self.cwd)

    def entries(self):
        """The entries of every scope."""
        with self.open() as memory:
            return memory.entries(everywhere=True)

    def texts(self):
        """The sorted texts of every scope."""
        return sorted(entry.text for entry in self.entries())

    def history(self):
        with self.open() as memory:
            return memory.history()

    def waiting(self):
        """What waits for review: each new text, and the text that it would replace or None."""
        return [(p["entry"]["text"], (p.get("other") or {}).get("text")) for p in self.run("review")]

    def project_id(self):
        """The id of the working folder's project."""
        return self.run("status")["project_memory_file"].split("/")[-2]

    def session(self, *said):
        """A session, not yet queued, in which the user and the assistant say these in turn."""
        session = SessionFile(self.home, self.cwd)
        for text, role in zip(said, itertools.cycle(("user", "assistant"))):
            session.say(text, role)
        return session

    def queued_session(self, *said):
        """Like `session`, and queued."""
        session = self.session(*said)
        self.queue(session.path)
        return session

    def queue(self, path, **fields):
        """Append a line to the queue, as the extension does when it has no sidecar."""
        line = {"sessionFile": str(path), "reason": "quit", "enqueuedAt": days_ago(0), "model": "mock/mock-1"}
        self.root.mkdir(parents=True, exist_ok=True)
        with self.queue_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line | fields) + "\n")

    def queue_lines(self):
        return read_jsonl(self.queue_file) if self.queue_file.exists() else []

    def queued(self):
        """How many sessions wait, according to `status`."""
        return self.run("status")["queued_sessions"]

    def run(self, *args, **settings):
        """A command's JSON, under these further settings. It must exit with 1 just if it reports failures."""
        done = self.terminal.cli(*args, "--json", cwd=self.cwd, env=_variables(settings))
        assert done.stdout, done.stderr
        value = json.loads(done.stdout)
        failed = isinstance(value, dict) and bool(value.get("failures"))
        assert done.returncode == int(failed), done.stderr
        return value

    def spawn(self, *args, **options):
        """Start a command as a process of its own, with its output piped."""
        command = [sys.executable, "-m", "pi_memory", *args]
        options = {"cwd": self.cwd, "env": self.terminal.env, "stdout": subprocess.PIPE} | options
        return subprocess.Popen(command, **options)

    def drain(self, *flags, **settings):
        """The report of a drain by hand."""
        return SimpleNamespace(**self.run("drain-shutdown-queue", *flags, **settings))

    def consolidate(self, *flags):
        """The report of a consolidation by hand."""
        return SimpleNamespace(**self.run("consolidate", *flags))

    def learn_export(self, memory_export, subagent=False, **compaction):
        """Drain, with no helper model, a session that holds only a compaction. Returns the report."""
        session = self.session()
        session.compact(None, memory_export, **compaction)
        self.queue(session.path, isSubagent=subagent)
        return self.drain(helper_model="off")

    def sent(self):
        """All the prompts that the scripted model has received."""
        return "\n".join(map(prompt_of, self.llm.requests))

    def sidecar(self, answer_call=None):
        """Start a `StdioSidecar`. Use it in a `with` block."""
        return StdioSidecar(self, answer_call)


class StdioSidecar:
    """A `serve --stdio` process for a `LearningFolder`, with the test in the extension's place.

    `answer_call` stands for the models of a live Pi: it maps the arguments of a model call to the answer's
    text, or to an exception. The arguments land in `calls`. Background jobs wait for `run_due_jobs`.
    """

    def __init__(self, folder, answer_call):
        self.calls = []
        self._folder, self._answer_call = folder, answer_call
        self._replies, self._writing = queue.Queue(), threading.Lock()
        self.process = folder.spawn("serve", "--stdio", stdin=subprocess.PIPE)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def ask(self, kind, session_file=None, settings=None, **fields):
        """Send a frame, for a `SessionFile` if given and under these further settings. Returns the reply."""
        settings = {"consolidate_debounce_ms": 600_000} | (settings or {})
        frame = {"type": kind, "session": "s", "cwd": self._folder.cwd, "calls": bool(self._answer_call)}
        frame["env"] = self._folder.terminal.env | _variables(settings)
        if session_file:
            frame |= {"session": session_file.id, "session_file": session_file.path, "cwd": session_file.cwd}
            frame["model"] = "mock/mock-1"
        self._write(frame | fields)
        reply = self._replies.get(timeout=60)
        assert reply["type"] == f"{kind}_ok", reply
        return reply

    def stop(self):
        """Ask the sidecar to stop, and wait for its reply or its exit, whichever comes first."""
        self._write({"type": "stop"})
        self._replies.get(timeout=60)

    def start_jobs(self, **fields):
        """Start a session, which has the sidecar look for due jobs at once."""
        self.ask("start", settings={"consolidate_debounce_ms": 0}, **fields)

    def run_due_jobs(self, **fields):
        """Return once the sidecar has drained and consolidated whatever is due.

        Nothing announces the end of a round of jobs. So this queues a missing file, which a drain drops,
        and then another: when the second has gone, the first round is over.
        """
        for _ in range(2):
            self._wait_for_a_drain(fields)

    def _wait_for_a_drain(self, fields):
        missing = f"missing-{next(_numbers)}.jsonl"
        self._folder.queue(self._folder.home / missing, model=None)
        self.start_jobs(**fields)
        until(lambda: missing not in json.dumps(self._folder.queue_lines()))

    def _write(self, frame):
        with self._writing:
            self.process.stdin.write(json.dumps(frame, default=str).encode() + b"\n")
            self.process.stdin.flush()

    def _read(self):
        for frame in map(json.loads, self.process.stdout):
            if frame["type"] != "call":
                self._replies.put(frame)
                continue
            self.calls.append(frame["args"])
            text = self._answer_call(frame["args"])
            outcome = {"error": str(text)} if isinstance(text, Exception) else {"value": {"text": text}}
            with suppress(OSError, ValueError):  # the test has closed the sidecar
                self._write({"type": "answer", "call_id": frame["call_id"]} | outcome)
        self._replies.put({"type": "the sidecar has exited"})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """End the input. The sidecar exits once it has saved what its frames gave it."""
        try:
            self.process.stdin.close()
            self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join()
            self.process.stdout.close()
