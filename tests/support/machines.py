"""Several memory folders that stand for machines, driven through the CLI and synced with real git."""

import json
import os
from types import SimpleNamespace
from unittest import mock

from pi_memory import Memory, PiMemoryError

from support import harness

LOGIN = "me:" + "hunter2"


def git(*arguments, cwd=None):
    return harness.git(cwd, *arguments).strip()


def bare(path, branch="main"):
    git("init", "--quiet", "--bare", "--template=", "-b", branch, path)
    return path


class Machine:
    """One memory folder. Its commands run in the test's process, unless `release` is set.

    Entries are named by their text. A command that fails raises `PiMemoryError` with what it printed.
    """

    def __init__(self, terminal, root, release=None):
        self.terminal, self.root, self.cwd = terminal, root, terminal.project
        self.main, self.ledger = root / "MEMORY.md", root / "topic-memory.json"
        self.release = release
        """The `first_release` fixture, for a machine that still runs that release."""
        self.said = ""
        """All that its commands have printed on standard error."""

    def __call__(self, *arguments, agent=False, env=None):
        env = {"PI_MEMORY_AGENT_DIR": str(self.root)} | (self.release or {}) | (env or {})
        env |= {"PI_SESSION_ID": "s1"} if agent else {}
        cli = harness.Sandbox.cli if self.release else harness.Terminal.cli
        done = cli(self.terminal, "--json", *arguments, cwd=self.cwd, env=env)
        self.said += done.stderr
        if done.returncode:
            raise PiMemoryError(done.stderr.strip().splitlines()[-1].removeprefix("pi-memory: "))
        return json.loads(done.stdout)

    def memory(self, agent=False):
        env = self.terminal.env | ({"PI_SESSION_ID": "s1"} if agent else {})
        with mock.patch.dict(os.environ, env, clear=True):
            return Memory(self.root, self.cwd)

    def join(self, remote):
        self("sync", "init", "--", remote)
        return self

    def sync(self, *flags):
        return SimpleNamespace(**self("sync", *flags))

    def sync_state(self):
        return self("status")["sync"]

    def entries(self):
        with self.memory() as memory:
            return memory.entries(everywhere=True)

    def texts(self):
        return sorted(entry.text for entry in self.entries())

    def entry(self, text):
        return next(entry for entry in self.entries() if entry.text == text)

    def history(self, op=None):
        with self.memory() as memory:
            return [change for change in memory.history() if op in (None, change.op)]

    def add(self, *texts, section="Findings", scope="global", agent=False):
        with self.memory(agent) as memory:
            memory.remember_many(texts, section=section, scope=scope)

    def edit(self, old, text=None, agent=False, **fields):
        with self.memory(agent) as memory:
            memory.edit(self.entry(old).id, text, **fields)

    def forget(self, text):
        """Returns the step's id."""
        with self.memory() as memory:
            return memory.history(memory.forget(self.entry(text).id).id)[-1].step

    def purge(self, text):
        return self("forget", self.entry(text).id, "--purge")

    def rewrite(self, old, new):
        """Edit MEMORY.md by hand."""
        content = self.main.read_bytes()
        assert old.encode() in content
        self.main.write_bytes(content.replace(old.encode(), new.encode(), 1))

    def type(self, line, heading="## Findings\n"):
        self.rewrite(heading, f"{heading}{line}\n")

    def delete_line(self, text):
        path = self.root / self.entry(text).file
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join(line for line in lines if text.encode() not in line))

    def topics(self):
        return {topic["id"]: topic for topic in self("export")["topics"]}

    def topic(self, id_, **fields):
        """Add a topic to the ledger's file, or set some of its fields there."""
        document = json.loads(self.ledger.read_bytes()) if self.ledger.exists() else {"version": 1}
        rows = {row["id"]: row for row in document.get("topics", [])}
        rows[id_] = rows.get(id_, {"id": id_, "title": id_}) | fields
        self.ledger.write_text(json.dumps(document | {"topics": list(rows.values())}))

    def files(self):
        """The content of its Markdown, project and history files, by path."""
        patterns = ("*.md", "projects/*/*", "history/*")
        return {
            str(p.relative_to(self.root)): p.read_bytes() for glob in patterns for p in self.root.glob(glob)
        }

    def holds(self, text):
        """Whether any file in the folder has this text, uncompressed."""
        return any(text.encode() in path.read_bytes() for path in self.root.rglob("*") if path.is_file())


def settle(*machines):
    """Sync until all have heard from all, and check that their files are then the same."""
    for machine in (*machines, *machines[:-1]):
        machine.sync()
    assert all(machine.files() == machines[0].files() for machine in machines)
