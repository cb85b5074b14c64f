"""This machine's working state, in one SQLite database: local/state.sqlite.

It holds named tables of JSON values: what was learned, today's spend, traces, failed jobs and the like.
None of it is synced, and losing it loses no entry. Files that the extension reads stay files.
"""

import hashlib
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.log import logger_for

T = TypeVar("T")

MIGRATIONS = (
    "CREATE TABLE records (id INTEGER PRIMARY KEY, kind TEXT, key TEXT, value BLOB, UNIQUE (kind, key))",
    "CREATE INDEX records_by_age ON records (kind, id)",
    # The index of history, which `_entries.history_index` owns.
    "CREATE TABLE history_files (name TEXT PRIMARY KEY, stamp TEXT, size INT, checksum INT, last_order INT)",
    "CREATE TABLE history_lines (file TEXT, start INT, length INT, place INT, id TEXT, step TEXT, op TEXT, "
    "who TEXT, device TEXT, undoes TEXT, PRIMARY KEY (file, start)) WITHOUT ROWID",
    "CREATE INDEX history_by_id ON history_lines (id)",
    "CREATE INDEX history_by_step ON history_lines (step)",
    "CREATE INDEX history_by_place ON history_lines (place) WHERE who != 'tracker'",
    "CREATE INDEX history_by_op ON history_lines (op) WHERE op NOT IN ('add', 'edit')",
    "CREATE INDEX history_undos ON history_lines (undoes, id) WHERE undoes != ''",
    # The entries of each Markdown file as last seen, which `_entries.seen` owns.
    "CREATE TABLE seen_files (scope BLOB, name BLOB, stamp TEXT, digest TEXT, entries BLOB, "
    "UNIQUE (scope, name))",
    # Which file holds which entry, which `_entries.catalog` owns.
    "CREATE TABLE catalog_files (number INTEGER PRIMARY KEY, scope BLOB, name BLOB, summary BLOB, "
    "UNIQUE (scope, name))",
    "CREATE TABLE catalog_keys (key INT, file INT, PRIMARY KEY (key, file)) WITHOUT ROWID",
    "CREATE INDEX catalog_keys_by_file ON catalog_keys (file)",
)
"""Append only. A database's `user_version` is the number of these that it has had."""

_PUT = "INSERT OR REPLACE INTO records (kind, key, value) VALUES (?, ?, ?)"
_DAMAGE_NOTED_SECONDS = 7 * 86_400
_BUSY_SECONDS = 10.0
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def digest(*parts: object) -> str:
    """A short key that stands for these values without revealing them."""
    return hashlib.blake2b("\0".join(map(str, parts)).encode(errors="replace"), digest_size=8).hexdigest()


class State:
    """The state database of one memory folder. Any thread may use it; a failure raises `PiMemoryError`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path = folder.local / "state.sqlite"
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def records(self, name: str, value_type: type[T], *, keep: int) -> "Records[T]":
        """The table of this name. Each write prunes it to the `keep` records that were written last."""
        return Records(self, name, value_type, keep)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Keep other writers out during a read followed by a write. Transactions may be nested."""
        with self._connected() as database:
            if database.in_transaction:
                yield database
                return
            with database:
                database.execute("BEGIN IMMEDIATE")
                yield database

    def select(self, query: str, parameters: Sequence[object]) -> list[Any]:
        """The rows of a query. Reading does not create a memory folder that is not there yet."""
        if not self._folder.local.is_dir():
            return []
        with self._connected() as database:
            return database.execute(query, parameters).fetchall()

    def erase_deleted(self) -> None:
        """Leave no copy on disk of the records that were deleted or replaced. For a purge."""
        with self._connected() as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        """Let go of the file. A later call opens it again."""
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                # The user may delete the file, or the whole folder, under a running sidecar.
                if self._connection and not self._connection.in_transaction and self._inode != self._stat():
                    self.close()
                yield self._connection or self._open()
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                    self._discard(error)
                raise PiMemoryError(f"{self._path} cannot be used ({error}). Try again.") from error

    def _stat(self) -> int | None:
        return (stamp := files.stamp(self._path)) and stamp[3]

    def _open(self) -> sqlite3.Connection:
        with self._folder.lock("state"):
            try:
                self._prepare()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in _DAMAGED:
                    raise
                self._discard(error)
                self._prepare()
            self._connection, self._inode = self._connect(), self._stat()
        return self._connection

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA secure_delete = ON")
        return database

    def _prepare(self) -> None:
        """Create the database or bring it up to date, and move the first release's state files into it."""
        if not self._path.exists():
            files.delete_database(self._path)  # a log left by a deleted file would be replayed into this one
            self._path.touch(0o600)
        old_files = [path for name in _OLD_FILES if (path := self._folder.local / name).exists()]
        with closing(self._connect()) as database:
            [(version,)] = database.execute("PRAGMA user_version")
            if version >= len(MIGRATIONS) and not old_files:
                return
            database.execute("PRAGMA journal_mode = WAL")
            with database:
                database.execute("BEGIN IMMEDIATE")
                for number, statement in enumerate(MIGRATIONS[version:], version + 1):
                    database.execute(statement)
                    database.execute(f"PRAGMA user_version = {number}")
                for path in old_files:
                    database.executemany(_PUT, ((path.stem, *record) for record in _old_records(path)))
            database.execute("PRAGMA wal_checkpoint(FULL)")  # on disk before its source goes
        for path in old_files:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def damage_note(self) -> str:
        """For a week after the database was found damaged, what was lost with it. Else empty."""
        with suppress(OSError):
            if time.time() - self._path.with_suffix(".damaged").stat().st_mtime < _DAMAGE_NOTED_SECONDS:
                return (
                    f"{self._path} was damaged, and has started afresh. No entry is lost, but today's helper "
                    "spend and the list of newly learned entries are, and sessions may be learned from again."
                )
        return ""

    def _discard(self, error: sqlite3.Error) -> None:
        self.close()
        files.delete_database(self._path)
        files.write(self._path.with_suffix(".damaged"), "", durable=False)
        logger_for(self._folder).warning("%s was damaged (%s), and starts afresh.", self._path, error)


class Records(Generic[T]):
    """One table of the state database: values of one type by key, in the order they were written."""

    def __init__(self, state: State, name: str, value_type: type[T], keep: int) -> None:
        self._state, self._name, self._type, self._keep = state, name, value_type, keep

    def __contains__(self, key: object) -> bool:
        query = "SELECT 1 FROM records WHERE kind = ? AND key = ?"
        return bool(self._state.select(query, (self._name, key)))

    def get(self, key: str) -> T | None:
        """The value, or None when there is none of the table's type."""
        query = "SELECT key, value FROM records WHERE kind = ? AND key = ?"
        return self._decoded(self._state.select(query, (self._name, key))).get(key)

    def all(self) -> dict[str, T]:
        """Every value by its key, the oldest first."""
        query = "SELECT key, value FROM records WHERE kind = ? ORDER BY id"
        return self._decoded(self._state.select(query, (self._name,)))

    def put(self, key: str, value: T) -> None:
        """Add or replace one record."""
        self.put_all([key], value)

    def put_all(self, keys: Iterable[str], value: T) -> None:
        """Give all these keys the same value. A table used as a set holds True."""
        encoded = msgspec.json.encode(value)
        if rows := [(self._name, key, encoded) for key in keys]:
            with self._state.transaction() as database:
                database.executemany(_PUT, rows)
                database.execute(
                    "DELETE FROM records WHERE kind = :kind AND id <= "
                    "(SELECT id FROM records WHERE kind = :kind ORDER BY id DESC LIMIT 1 OFFSET :keep)",
                    {"kind": self._name, "keep": self._keep},
                )

    def delete(self, keys: Iterable[str]) -> None:
        """Remove those of these records that exist."""
        if rows := [(self._name, key) for key in keys]:
            with self._state.transaction() as database:
                database.executemany("DELETE FROM records WHERE kind = ? AND key = ?", rows)

    def clear(self) -> None:
        """Remove every record."""
        with self._state.transaction() as database:
            database.execute("DELETE FROM records WHERE kind = ?", (self._name,))

    def _decoded(self, rows: Iterable[tuple[str, bytes]]) -> dict[str, T]:
        found = {}
        for key, value in rows:
            with suppress(ValueError, RecursionError):
                found[key] = msgspec.json.decode(value, type=self._type)
        return found


# What the first release kept in local/. Each becomes the table of its name, less the suffix.
_OLD_SETS = ("learned", "examined")
_OLD_TABLES = ("spend.json", "latest-sessions.json")
_OLD_VALUES = ("news.json", "consolidation.json")
_OLD_FOLDERS = ("traces", "topic-sessions")
_OLD_CACHES = ("topics",)
"""Nothing reads these any more, and a purge would not reach them."""
_OLD_FILES = (*_OLD_SETS, *_OLD_TABLES, *_OLD_VALUES, *_OLD_FOLDERS, *_OLD_CACHES)


def _old_records(path: Path) -> list[tuple[str, bytes]]:
    """The keys and JSON values in one of the first release's state files. A lone value has the key ""."""
    if path.name in _OLD_CACHES:
        return []
    if path.name in _OLD_SETS:
        return [(key, b"true") for key in path.read_text("ascii", "replace").split()]
    if path.name in _OLD_TABLES:
        table = files.read_state(path, dict[str, msgspec.Raw], {})
        return [(key, bytes(value)) for key, value in table.items()]
    if path.name in _OLD_VALUES:
        return [("", path.read_bytes())]
    return [(file.stem, file.read_bytes()) for file in sorted(path.glob("*.json"), key=os.path.getmtime)]
