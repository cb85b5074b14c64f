"""A repository, and teammates who have clones of it and memory folders of their own."""

import json

import pytest

from support.repository import GitRepository


class Teammate(GitRepository):
    """A checkout, with the commands of the person who works in it."""

    def __init__(self, terminal, name, clone_of=None):
        super().__init__(terminal, terminal.home / name, clone_of)
        self.folder = terminal.home / f"{name}-memory"
        self.file = self.root / ".pi-memory" / "MEMORY.md"

    def cli(self, *arguments, agent=False, **options):
        env = {"PI_MEMORY_AGENT_DIR": str(self.folder)} | ({"PI_SESSION_ID": "s"} if agent else {})
        return self.terminal.cli(*arguments, **{"cwd": self.root, "env": env} | options)

    def json(self, *arguments, **options):
        done = self.cli(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def texts(self, **options):
        return sorted(entry["text"] for entry in self.json("list", **options))

    def share(self, text, *options):
        return self.json("share", self.json("remember", text, *options)["id"])[0]


@pytest.fixture
def first(terminal):
    teammate = Teammate(terminal, "first")
    teammate.commit({"README.md": "A shop"})
    return teammate


@pytest.fixture
def clone(terminal, first):
    """Makes a teammate with a fresh clone of the first one's repository."""
    return lambda name="second": Teammate(terminal, name, first)
