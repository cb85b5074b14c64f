"""One scope's index on disk: its tables, and what happens when the file is deleted, damaged or unwritable.

The Markdown and the cues are the truth. Losing the file costs only the time to index and embed again.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

from pi_memory._errors import PiMemoryError, describe
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.log import logger_for

P = ParamSpec("P")
T = TypeVar("T")

FORMAT = 1
"""Raise it after any change to the tables, to how text is cut into terms, or to how vectors are stored."""
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (
    generation INT, entries INT, chunks INT, cue_position TEXT, has_deleted INT, identity TEXT, centre BLOB
);
INSERT INTO meta VALUES (0, 0, 0, '', 0, '', x'');
CREATE TABLE files (name BLOB PRIMARY KEY, version TEXT) WITHOUT ROWID;
CREATE TABLE entries (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, wording TEXT, file BLOB, chunks INT, was_masked INT,
    terms TEXT, entry BLOB
);
CREATE INDEX entries_by_file ON entries (file);
CREATE TABLE cues (id TEXT, wording TEXT, cues BLOB, UNIQUE (id, wording));
CREATE VIRTUAL TABLE words USING fts5 (
    terms, content = entries, content_rowid = number, detail = none, columnsize = 0,
    tokenize = "ascii tokenchars ''''"
);
CREATE TABLE term_counts (term TEXT PRIMARY KEY, holders INT) WITHOUT ROWID;
CREATE TABLE anchors (
    anchor TEXT, number INT, pattern TEXT, PRIMARY KEY (anchor, number, pattern)
) WITHOUT ROWID;
CREATE INDEX anchors_by_number ON anchors (number);
CREATE TABLE pending (number INTEGER PRIMARY KEY, chunks INT);
CREATE TABLE vectors (number INTEGER PRIMARY KEY, chunks INT, vectors BLOB);
CREATE TABLE signs (block INTEGER PRIMARY KEY, generation INT, bits BLOB);
CREATE INDEX signs_by_generation ON signs (generation);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
BUSY_SECONDS = 20.0
_RETRY_SECONDS = 300.0
"""An index that had to move into memory tries the disk again after this long."""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
_JOB = "Keeping the index on disk"


class Meta(NamedTuple):
    """The one row that describes an index."""

    generation: int
    """It rises with every write."""
    entries: int
    chunks: int
    cue_position: str
    has_deleted: bool
    """Text was deleted since the last `scrub`."""
    identity: str
    """The embedder that made the vectors, as JSON; empty before the first."""
    centre: bytes


def read_meta(database: sqlite3.Connection) -> Meta:
    """An index's description."""
    return Meta(*database.execute("SELECT * FROM meta").fetchone())


class IndexReplaced(PiMemoryError):
    """The index was damaged or unwritable, and another has taken its place. Do the work again."""


def again_if_replaced(work: Callable[P, T]) -> Callable[P, T]:
    """Have a function start over when an index that it uses is replaced."""

    @wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(4):
            with suppress(IndexReplaced):
                return work(*args, **kwargs)
        return work(*args, **kwargs)

    return run


def stored_state(path: Path) -> tuple[Meta, int] | None:
    """A file's description, and how many chunks wait for a vector. None if it is missing or damaged."""
    with suppress(sqlite3.Error, OSError, TypeError):
        if path.is_file():
            with closing(sqlite3.connect(path, timeout=1)) as database:
                return read_meta(database), count_pending(database)
    return None


def count_pending(database: sqlite3.Connection) -> int:
    """How many chunks wait for a vector."""
    return int(database.execute("SELECT total(chunks) FROM pending").fetchone()[0])


class _Connections(NamedTuple):
    """Readers have their own, so that a turn does not wait for a write. In memory the two are one."""

    reader: sqlite3.Connection
    writer: sqlite3.Connection
    inode: int | None
    retry_at: float | None = None
    """For an index in memory: when to try the disk again."""


class IndexFile:
    """Opens one scope's index on first use. Any thread may use it, and any number of processes the file.

    A damaged file is made anew. If the disk is full or read-only, the index moves into memory for a while.
    Either raises `IndexReplaced`.
    """

    def __init__(self, folder: Folder, path: Path, jobs: Jobs) -> None:
        self.path = path
        self.openings = 0
        """How often it has been opened. What was read before the last time may be of another file."""
        self._folder, self._jobs = folder, jobs
        self._open: _Connections | None = None
        self._read_lock, self._write_lock = threading.RLock(), threading.RLock()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent view. A value that cannot be decoded inside the block counts as damage."""
        with self._using(self._read_lock, -1, (sqlite3.DatabaseError, ValueError, TypeError)) as connections:
            database = connections.reader
            with database:
                database.execute("BEGIN")
                yield database

    @contextmanager
    def writing(self, patience: float = BUSY_SECONDS) -> Iterator[sqlite3.Connection]:
        """One transaction. Raises `files.Busy` if another writer takes more than `patience` seconds."""
        with self._using(self._write_lock, patience, (sqlite3.DatabaseError,)) as connections:
            database = connections.writer
            database.execute(f"PRAGMA busy_timeout = {int(patience * 1000)}")
            with database:
                database.execute("BEGIN IMMEDIATE")
                database.execute("UPDATE meta SET generation = generation + 1")
                yield database

    def check(self) -> None:
        """Go back to the disk if the index is in memory, and look for damage in every page."""
        self.close()
        with self.reading() as database:
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise ValueError("a page is damaged")

    def scrub(self) -> None:
        """Leave nothing in the file of what was deleted from it."""
        with self._using(self._write_lock, BUSY_SECONDS, (sqlite3.DatabaseError,)) as connections:
            database = connections.writer
            if connections.retry_at is not None:
                if self.path.is_file():
                    files.delete_database(self.path)
            elif read_meta(database).has_deleted:
                with self.writing():
                    # FTS5 only marks a term as deleted, and a page that was split may keep a copy of a row.
                    database.execute("INSERT INTO words (words) VALUES ('rebuild')")
                    database.execute("UPDATE meta SET has_deleted = 0")
                database.execute("VACUUM")
            if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise files.Busy(f"Another process is reading {self.path}. Delete that file.")

    def close(self) -> None:
        """Let go of the file. A later call opens it again."""
        with self._write_lock, self._read_lock:
            if self._open:
                self._open.reader.close()
                self._open.writer.close()
            self._open = None

    @contextmanager
    def _using(
        self, lock: threading.RLock, patience: float, failures: tuple[type[Exception], ...]
    ) -> Iterator[_Connections]:
        while True:
            connections = self._connections()
            held = lock if connections.retry_at is None else self._write_lock
            if not held.acquire(timeout=patience):
                raise files.Busy(f"{self.path} is being written. Try again.")
            if connections is self._open:
                break
            held.release()
        try:
            try:
                yield connections
            finally:
                held.release()
        except failures as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise files.Busy(f"Another process is writing {self.path}. Try again.") from None
            self._replace(connections, error)
            raise IndexReplaced(f"{self.path} cannot be used ({describe(error)}). Delete it.") from error

    def _connections(self) -> _Connections:
        if (connections := self._open) and self._is_current(connections):
            return connections
        with self._write_lock, self._read_lock:
            if not (self._open and self._is_current(self._open)):
                self.close()
                self.openings += 1
                try:
                    self._open = self._connect()
                    self._jobs.record_success(_JOB, self.path.name)
                except (sqlite3.Error, OSError, PiMemoryError) as error:
                    self._open = self._in_memory(error, None)
            return self._open

    def _is_current(self, connections: _Connections) -> bool:
        if connections.retry_at is not None:
            return time.monotonic() < connections.retry_at
        return connections.inode == self._inode()  # anyone may delete the file at any time

    def _inode(self) -> int | None:
        with suppress(OSError):
            return os.stat(self.path).st_ino
        return None

    def _connect(self) -> _Connections:
        with self._folder.lock("index"):
            if (existed := self.path.exists()) and not self._is_ours():
                files.delete_database(self.path)
                logger_for(self._folder).info("index rebuilt: %s", self.path.name)
                existed = False
            if not existed:
                files.delete_database(self.path)  # a deleted file's log would be replayed into this one
                files.make_folder(self.path.parent)
                self.path.touch(0o600)
                with closing(_connect(self.path)) as database:
                    database.executescript(f"PRAGMA synchronous = OFF; PRAGMA page_size = 8192; {_SCHEMA}")
                    database.execute("PRAGMA journal_mode = WAL")
            return _Connections(_connect(self.path), _connect(self.path), self._inode())

    def _is_ours(self) -> bool:
        try:
            with closing(_connect(self.path)) as database:
                return bool(database.execute("PRAGMA user_version").fetchone() == (FORMAT,))
        except sqlite3.DatabaseError as error:
            if _code(error) in _DAMAGE:
                return False
            raise

    def _replace(self, failed: _Connections, error: Exception) -> None:
        with self._write_lock, self._read_lock:
            if failed is not self._open:
                return
            if _code(error) and _code(error) not in _DAMAGE:
                replacement = self._in_memory(error, failed.reader)
                self.close()
                self._open, self.openings = replacement, self.openings + 1
                return
            with suppress(OSError, PiMemoryError), self._folder.lock("index"):
                is_same_file = failed.inode == self._inode()  # else another process has rebuilt it already
                self.close()
                if failed.inode and is_same_file:
                    files.delete_database(self.path)
                    logger_for(self._folder).info("index rebuilt: %s (%s)", self.path.name, describe(error))
            self.close()

    def _in_memory(self, error: Exception, source: sqlite3.Connection | None) -> _Connections:
        problem = f"{self.path} cannot be written ({describe(error)}). Recall works, but starts slowly."
        self._jobs.record_failure(_JOB, self.path.name, PiMemoryError(problem))
        database = _connect(":memory:")
        with suppress(sqlite3.Error):
            if source:
                database.execute("PRAGMA page_size = 8192")
                source.backup(database)
        if database.execute("PRAGMA user_version").fetchone() != (FORMAT,):
            database.executescript(_SCHEMA)
        return _Connections(database, database, None, time.monotonic() + _RETRY_SECONDS)


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        database.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
