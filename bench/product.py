"""Run one checkout of pi-memory for a benchmark: in child processes, in a scratch home, with no helper model.

Every benchmark starts its sidecar here. Nothing is imported from pi_memory, so the checkout that is measured
need not be the one that holds this file.
"""

import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

THIS_CHECKOUT = Path(__file__).resolve().parent.parent
LONGEST_BUDGET_MS = 1500
"""The most that PI_MEMORY_PREFLIGHT_BUDGET_MS accepts."""
LATE_SECONDS = 1.0
"""With the longest budget, a reply that comes sooner than this has not given up on its vector."""
ATTEMPTS = 5

_REMEMBER_MANY = """
import json, sys
from pi_memory import Memory
with Memory() as memory:
    print(json.dumps([entry.id for entry in memory.remember_many(**json.load(sys.stdin))]))
"""


class BenchmarkError(Exception):
    """A benchmark cannot give a figure. The message is one line for the user."""


class LateReply(BenchmarkError):
    """A reply took so long that the sidecar may have answered by words alone."""


class Connection:
    """A child process that answers each JSON line on its standard input with one on its standard output."""

    def __init__(self, process):
        self.process = process
        self._notices_shown = set()

    def ask(self, kind, **fields):
        """Send a frame and return the reply. Raises BenchmarkError for an error frame or a dead process."""
        self.process.stdin.write(json.dumps({"type": kind, **fields}).encode() + b"\n")
        self.process.stdin.flush()
        if not (line := self.process.stdout.readline()):
            raise BenchmarkError(f"The process ended before it answered `{kind}`.")
        reply = json.loads(line)
        if reply["type"] == "error":
            raise BenchmarkError(f"`{kind}` failed: {reply['error']}")
        for notice in set(reply.get("notices", ())) - self._notices_shown:
            self._notices_shown.add(notice)
            print(f"The sidecar says: {notice}", file=sys.stderr)
        return reply

    def ask_in_time(self, kind, **fields):
        """Like `ask`, for a reply that is scored. Raises LateReply, so call it inside `repeat_if_late`."""
        start = time.monotonic()
        reply = self.ask(kind, **fields)
        if (seconds := time.monotonic() - start) >= LATE_SECONDS:
            raise LateReply(f"`{kind}` took {seconds:.1f} s")
        return reply


def repeat_if_late(action):
    """Return `action(attempt)` from the first attempt with no late reply, so that load changes no score."""
    for attempt in range(ATTEMPTS):
        try:
            return action(attempt)
        except LateReply as late:
            print(f"{late}, so that attempt does not count.", file=sys.stderr)
    raise BenchmarkError(f"Replies were late in {ATTEMPTS} attempts. Score again on a less busy machine.")


@contextmanager
def connect(command, cwd, env=None):
    """Start a command and yield a Connection to it. Leaving the block ends its input and waits for it."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=cwd, env=env, stdin=pipe, stdout=pipe) as process:
        yield Connection(process)


class Product:
    """One checkout's pi-memory and the home folder that it runs in.

    `settings` are PI_MEMORY_* variables by their short names, such as `embedder="hash"`. None of the user's
    own settings or memory is read. Only the downloaded embedding model is shared.
    """

    def __init__(self, source, home, **settings):
        package_root = Path(source, "src").resolve()
        if not (package_root / "pi_memory" / "__main__.py").is_file():
            raise BenchmarkError(f"{source} is not a checkout of pi-memory: it has no src/pi_memory.")
        self.home = Path(home)
        self.folder = self.home / ".pi" / "pi-memory-data"
        self._project_folders = {}
        cache = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PI_")}
        self.env.setdefault("HF_HOME", str(Path(cache, "huggingface")))
        self.env |= {"HOME": str(home), "USERPROFILE": str(home), "XDG_CACHE_HOME": str(cache)}
        self.env |= {"PYTHONPATH": str(package_root), "PI_OFFLINE": "1"}
        settings = {"helper_model": "off", "skip_scheduler_sync": 1} | settings
        self.env |= {f"PI_MEMORY_{name.upper()}": str(value) for name, value in settings.items()}

    def project_folder(self, project):
        """The working folder that stands for a project; for None the home folder, which is no project."""
        if project is None:
            return self.home
        if project not in self._project_folders:
            folder = self.home / f"project-{len(self._project_folders)}"
            folder.mkdir(exist_ok=True)
            self._project_folders[project] = folder
        return self._project_folders[project]

    def cli(self, *arguments, cwd=None):
        """Run a `pi-memory` command and return its JSON."""
        return self.python("-m", "pi_memory", *arguments, "--json", cwd=cwd)

    def remember_many(self, cwd, texts, **options):
        """Call `Memory.remember_many` from a working folder, and return the id of each text's entry."""
        return self.python("-c", _REMEMBER_MANY, cwd=cwd, given=json.dumps({"texts": texts, **options}))

    def set_cues(self, lines):
        """Give entries their cues: each line has an `id`, `cues` and `triggers`."""
        given = "".join(json.dumps(line) + "\n" for line in lines)
        return self.python("-m", "pi_memory", "cues", "--set", "-", "--json", given=given)

    def write_cues(self, cwd, url, model, key=""):
        """Have a model on an OpenAI-compatible server write the cues that are missing from this folder."""
        helper = {"helper_model": "", "http_timeout_ms": 600_000, "openai_compat_base_url": url}
        helper |= {"openai_compat_model": model, "openai_compat_api_key": key}
        writer = copy.copy(self)
        writer.env = self.env | {f"PI_MEMORY_{name.upper()}": str(value) for name, value in helper.items()}
        return writer.cli("cues", "--write", cwd=cwd)

    @contextmanager
    def sidecar(self, *, warm=True):
        """Start a sidecar and yield a Connection. A warm one has its model loaded and its index whole."""
        command = [sys.executable, "-m", "pi_memory", "serve", "--stdio"]
        with connect(command, self.home, self.env) as connection:
            if warm:
                connection.ask("reindex")
            yield connection

    def python(self, *arguments, cwd=None, given=""):
        """Run Python on this checkout, with `given` as its input, and return the JSON that it prints."""
        command, cwd = [sys.executable, *arguments], cwd or self.home
        done = subprocess.run(command, cwd=cwd, env=self.env, input=given.encode(), capture_output=True)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise BenchmarkError(f"pi-memory exited with {done.returncode}: {cause}")
        return json.loads(done.stdout)


@contextmanager
def scratch_product(source, **settings):
    """Yield a Product in a new home folder, which is deleted afterwards."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        yield Product(source, home, **settings)
