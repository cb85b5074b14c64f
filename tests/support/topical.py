"""The topic ledger's file, and sessions whose turns fill it, for the tests of topics."""

import json
import re
import uuid
from typing import NamedTuple

from pi_memory._workspace.folder import Folder

from support.conversation import Conversation

WEBHOOK = (
    "Stripe webhook events get lost when our handler returns 500, add retries",
    "We decided to retry webhook events with exponential backoff, five attempts at most.",
)
LOGO = (
    "Unrelated: the logo on the docs site is blurry on retina screens",
    "We chose an SVG for the logo in the docs header, in place of the PNG.",
)
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


class LedgerFile:
    """A sandbox's topic-memory.json, read and written as a user's editor would."""

    def __init__(self, sandbox, project):
        self.path, self._project = sandbox.folder / "topic-memory.json", project

    def write(self, *rows, **config):
        """Replace the file. A row that names no project gets this one."""
        rows = [{"project": str(self._project)} | row for row in rows]
        self.path.parent.mkdir(exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps({"version": 1, "config": config, "topics": rows}), "utf-8")
        with Folder(self.path.parent).lock():  # an earlier test's last turn may still be on its way to disk
            draft.replace(self.path)

    def read(self):
        return json.loads(self.path.read_bytes())

    def topics(self):
        """Each topic's row by its id, in the file's order."""
        return {row["id"]: row for row in self.read()["topics"]}


class Turn(NamedTuple):
    """What a prompt was given: its topic's id or None, and the card or ""."""

    topic: str | None
    card: str


class TopicSessions:
    """One test's sessions with a running sidecar. They start with an empty ledger and new projects.

    Sessions and projects go by short names, and are made at their first mention. The default session is
    "one", and a session's default project is "shop".
    """

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self._projects, self._conversations, self._prefix = {}, {}, uuid.uuid4().hex
        self.ledger = LedgerFile(sandbox, self.project())
        self.ledger.write()
        self._earlier_logs = self._log_files()

    def project(self, name="shop"):
        if name not in self._projects:
            self._projects[name] = self.sandbox.new_project()
        return self._projects[name]

    def session(self, name="one", project="shop"):
        if name not in self._conversations:
            self._conversations[name] = Conversation(self.sandbox, self.project(project), self._prefix + name)
        return self._conversations[name]

    def prompt(self, prompt, session="one", project="shop"):
        """Send a prompt that gets no reply."""
        given = self.session(session, project).prompt(prompt)
        return Turn(given["topic"], given["message"])

    def turn(self, prompt, reply="ok", session="one", project="shop", **settings):
        """Send a prompt, and then its reply under these settings."""
        given = self.prompt(prompt, session, project)
        self.session(session).settle(prompt, reply, **settings)
        return given

    def active(self, session="one"):
        """The id of the session's topic, as the agent's tool gives it, or None."""
        said = self.session(session).tool("memory_topic")
        return None if "No topic is active" in said else re.search(r"^ *Id: (\S+)", said, re.M)[1]

    def saved(self):
        """The ledger's topics, once the file holds all that the sidecar has decided."""
        self.session().command("topics")  # listing waits for the writes that are under way
        return self.ledger.topics()

    def run(self, *args, project="shop"):
        """Run `pi-memory topics …` as the user, and return its JSON."""
        self.saved()
        return self.sandbox.json("topics", *args, cwd=self.project(project))

    def logged(self):
        """What every log has gained during this test."""
        logs = self._log_files().items()
        return "".join(text.removeprefix(self._earlier_logs.get(path, "")) for path, text in logs)

    def stop_sidecar(self):
        self.close()
        assert self.sandbox.cli("stop").returncode == 0

    def close(self):
        """Let the sidecar finish its writes, and hang up. A session that is named again reconnects."""
        self.saved()
        while self._conversations:
            self._conversations.popitem()[1].close()

    def _log_files(self):
        paths = [*self.sandbox.agent_dir.glob("*.log"), *self.sandbox.folder.glob("logs/*.log")]
        return {path: path.read_text("utf-8") for path in paths}


def decisions(topic):
    """The texts of the decisions in a topic's row."""
    return [decision["text"] for decision in topic["decisions"]]
