"""The only place where the tests of topics and recall build private objects or know private formats.

Use it for what no command, frame or documented file can show.
"""

import sqlite3
from contextlib import closing

from pi_memory._embedding.hashing import HashEmbedder
from pi_memory._entries.history import History
from pi_memory._entries.model import Actor
from pi_memory._entries.store import Store
from pi_memory._recall.chunks import key_of
from pi_memory._recall.index import Index
from pi_memory._recall.query import Query
from pi_memory._topics.actions import import_topics
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.model import now_ms
from pi_memory._topics.tracking import Tracker
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.project import Projects
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import State


class InProcessTracker:
    """The topic tracker over a sandbox's memory folder, with one session in the sandbox's project."""

    SESSION = "one"

    def __init__(self, sandbox):
        folder = Folder(sandbox.folder)
        projects = Projects(folder)
        self.project = projects.find(sandbox.project)
        self._state = State(folder)
        self._jobs = Jobs(folder, self._state)
        self.ledger = Ledger(folder, History(folder, self._state), projects, sandbox.agent_dir)
        self.topics = Tracker(self.ledger, sandbox.agent_dir / "topic-memory.log", self._state, self._jobs)

    def turn(self, prompt, reply="ok"):
        """Track a prompt and its reply, and return the prompt's topic."""
        choice = self.topics.choose(self.SESSION, self.project, Query(prompt, None))
        self.topics.settle(self.SESSION, self.project, prompt, reply, (), now_ms(), review=False)
        return choice.topic

    def add(self, topic_id):
        """Write one new topic to the ledger, as the user."""
        import_topics(self.ledger, Actor("user"), [{"id": topic_id, "title": "Work"}])

    def break_session_storage(self):
        """Make every attempt to save a session's topic fail."""
        with self._state.transaction() as database:
            database.execute(
                "CREATE TRIGGER refuse BEFORE INSERT ON records WHEN new.kind = 'topic-sessions' "
                "BEGIN SELECT raise(ABORT, 'no room'); END"
            )

    def close(self):
        self._jobs.close()


def write_lock(memory_folder):
    """The lock that every writer of entries and topics takes, as a context manager."""
    return Folder(memory_folder).lock()


class InProcessIndex:
    """The index over a memory folder's global entries. `texts` lists what its hash embedder was given."""

    def __init__(self, memory_folder):
        self.texts = texts = []

        class RecordingEmbedder(HashEmbedder):
            def embed(self, batch):
                texts.extend(batch)
                return super().embed(batch)

        folder, self._settings = Folder(memory_folder), Settings(reindex_debounce_ms=0)
        self._index = Index(
            folder, Store(folder), RecordingEmbedder(), self._settings, Jobs(folder, State(folder))
        )

    def rank(self, prompt):
        """Rank for a prompt, which leaves a backlog of more than a few entries to a thread."""
        self._index.rank(self._index.ask(prompt), [GLOBAL], self._settings)

    def pending(self):
        """How many chunks have no vector yet."""
        return self._index.stats().pending

    def close(self):
        self._index.close()


def overwrite_vector(index_file, text, value):
    """Put a value in the place of the stored vector of an entry's text."""
    with closing(sqlite3.connect(index_file)) as db, db:
        assert db.execute("UPDATE vectors SET vector = ? WHERE key = ?", (value, key_of(text))).rowcount == 1


def stored_key_and_vector(index_file, text):
    """The bytes that stand for an entry's text in the index."""
    with closing(sqlite3.connect(index_file)) as db:
        return db.execute("SELECT key, vector FROM vectors WHERE key = ?", (key_of(text),)).fetchone()
