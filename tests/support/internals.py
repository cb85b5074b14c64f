"""The only place where the tests of topics and recall build private objects or know private formats.

Use it for what no command, frame or documented file can show.
"""

import sqlite3
from contextlib import closing

from pi_memory._embedding.hashing import HashEmbedder
from pi_memory._entries.history import History
from pi_memory._entries.model import Actor
from pi_memory._entries.store import Store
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
        self._index = Index(Store(folder), RecordingEmbedder(), self._settings, Jobs(folder, State(folder)))

    def rank(self, prompt):
        """Rank for a prompt, which leaves a backlog of more than a few entries to a thread."""
        self._index.rank(self._index.ask(prompt), [GLOBAL], self._settings)

    def pending(self):
        """How many chunks have no vector yet."""
        return self._index.stats().pending

    def close(self):
        self._index.close()


def index_file(memory_folder, scope=GLOBAL):
    """The file of a scope's index, where only one embedder has made one."""
    name = f"project-{scope}.sqlite" if scope else "global.sqlite"
    [path] = Folder(memory_folder).index.glob(f"*/{name}")
    return path


def overwrite_vectors(index_path, value):
    """Put a value in the place of one entry's stored vectors."""
    with closing(sqlite3.connect(index_path)) as db, db:
        assert db.execute("UPDATE vectors SET vectors = ? WHERE number = 1", [value]).rowcount == 1


def stored_vectors(index_path, entry_id):
    """The bytes of an entry's vectors in the index."""
    with closing(sqlite3.connect(index_path)) as db:
        query = "SELECT vectors FROM vectors JOIN entries USING (number) WHERE id = ?"
        return db.execute(query, [entry_id]).fetchone()[0]
