"""The search index of past sessions, local/transcripts.sqlite: its tables, and all that reads or writes them.

A search costs the same however much is indexed, because a message's id grows with its time: FTS5 walks the
ids from the newest down, and stops when it has enough.
"""

import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from pi_memory._errors import PiMemoryError
from pi_memory._recall.phrases import Clause, terms_of
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.state import digest

_SCHEMA = """
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY, source TEXT UNIQUE, file BLOB, folder BLOB, session TEXT DEFAULT '', scope TEXT,
    project TEXT DEFAULT '', started TEXT DEFAULT '', last_at INTEGER DEFAULT 0, stamp TEXT DEFAULT '',
    is_behind INTEGER DEFAULT 0
);
CREATE INDEX sessions_by_folder ON sessions (folder);
CREATE INDEX sessions_by_session ON sessions (session);
CREATE INDEX sessions_by_time ON sessions (last_at);
CREATE INDEX sessions_behind ON sessions (id) WHERE is_behind;
CREATE TABLE messages (
    id INTEGER PRIMARY KEY, key TEXT, scope TEXT, role TEXT, at INTEGER, text TEXT, UNIQUE (key, scope)
);
-- Which sessions hold a message: several, after a fork.
CREATE TABLE holders (session INTEGER, message INTEGER, PRIMARY KEY (session, message)) WITHOUT ROWID;
CREATE INDEX holders_by_message ON holders (message);
CREATE VIRTUAL TABLE words USING fts5(terms, tokenize = 'ascii', columnsize = 0);
-- The stamps of the files and folders that were last looked through.
CREATE TABLE stamps (path BLOB PRIMARY KEY, stamp TEXT) WITHOUT ROWID;
-- It has a row while deleted text may still lie in the file.
CREATE TABLE needs_scrub (yes INTEGER PRIMARY KEY);
PRAGMA user_version = 1;
COMMIT;
"""
_SESSION_COLUMNS = "s.id, s.file, s.session, s.scope, s.project, s.last_at, s.stamp"
_IDS_A_SECOND = 2**20
_LAST_MS = 32_503_680_000_000  # the year 3000
_BUSY_SECONDS = 20.0
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class IndexedSession(NamedTuple):
    """A session that the index knows."""

    id: int
    file: str
    """Empty for one whose client sent its turns as frames."""
    session: str
    scope: str | None
    """None until the file is read, if nobody named its project."""
    project: str
    """The project's name."""
    last_at: int
    stamp: str
    """The file's, when it was last read."""

    @property
    def is_deleted(self) -> bool:
        """Whether its file has gone."""
        return bool(self.file) and not os.path.exists(self.file)


class IndexedMessage(NamedTuple):
    """What the user or the assistant said."""

    key: str
    """The same in every fork of the session."""
    role: str
    text: str
    at: int
    """In milliseconds since the epoch."""


class Said(NamedTuple):
    """An indexed message, with the first session that holds it and still exists."""

    message: IndexedMessage
    terms: str
    session: IndexedSession


class IndexDamaged(PiMemoryError):
    """The index could not be read, and has been removed. The next use starts a new one."""


def index_path(folder: Folder) -> Path:
    """Where the index is."""
    return folder.local / "transcripts.sqlite"


@contextmanager
def open_index(folder: Folder) -> Iterator["TranscriptIndex"]:
    """Open the index for this thread, making it if need be. Raises `PiMemoryError`."""
    path = index_path(folder)
    try:
        with folder.lock("transcripts-open"):
            if not path.exists():
                files.delete_database(path)  # a log left by a deleted index would be replayed into this one
                path.touch(0o600)
            database = sqlite3.connect(path, _BUSY_SECONDS)
            if not database.execute("PRAGMA user_version").fetchone()[0]:
                database.executescript(_SCHEMA)
        with closing(database):
            database.execute("PRAGMA synchronous = NORMAL")
            yield TranscriptIndex(database)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGED:
            raise PiMemoryError(f"{path} cannot be used ({error}). Try again, or delete it.") from error
        files.delete_database(path)
        raise IndexDamaged(f"{path} was damaged ({error}), and will be built again.") from error


class TranscriptIndex:
    """One connection to the index. Each method that writes is one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    # Searching. `scopes` of None stands for every project, and times are milliseconds since the epoch.

    def search(
        self, clauses: Sequence[Clause], scopes: Collection[str] | None, since: int = 0, until: int = _LAST_MS
    ) -> Iterator[Said]:
        """The messages that meet every clause, newest first and each once, read as they are taken."""
        if scopes is not None:
            clauses = [*clauses, tuple(map(_scope_term, scopes))]
        found = self._database.execute(
            "SELECT m.id, m.key, m.role, m.text, m.at, terms FROM words CROSS JOIN messages m "
            "ON m.id = words.rowid WHERE words MATCH ? AND words.rowid BETWEEN ? AND ? "
            "ORDER BY words.rowid DESC",
            (_expression(clauses), _first_id(since), _first_id(until) + _IDS_A_SECOND),
        )
        seen = set()
        for id_, key, role, text, at, terms in found:
            if since <= at <= until and key not in seen and (session := self._first_holder(id_)):
                seen.add(key)
                yield Said(IndexedMessage(key, role, text, at), terms, session)

    def latest_sessions(self, scopes: Collection[str] | None, since: int) -> Iterator[IndexedSession]:
        """The sessions that have messages and still exist, the one last active first."""
        for session in self._sessions("WHERE last_at >= ? ORDER BY last_at DESC", max(since, 1)):
            if (scopes is None or session.scope in scopes) and not session.is_deleted:
                yield session

    def opening(self, session: IndexedSession) -> IndexedMessage | None:
        """The first thing that the user said in this session, and not in one that it was forked from."""
        prompts = self._database.execute(
            "SELECT m.id, key, role, text, at FROM holders h JOIN messages m ON m.id = h.message "
            "WHERE h.session = ? AND role = 'user' ORDER BY h.message",
            (session.id,),
        )
        for id_, *fields in prompts:
            if (holder := self._first_holder(id_)) and holder.id == session.id:
                return IndexedMessage(*fields)
        return None

    def session_with_id(self, session: str) -> IndexedSession | None:
        """The session that its host knows by this id, if it still exists."""
        return next((s for s in self._sessions("WHERE session = ?", session) if not s.is_deleted), None)

    # Following the files.

    def note_files(self, files: Iterable[tuple[str, str, str | None, str]]) -> None:
        """Mark as behind each (file, stamp, scope, project name) that was not last read with that stamp."""
        with self._database:
            self._database.executemany(
                "INSERT INTO sessions (source, file, folder, scope, project, is_behind) "
                "VALUES (?1, ?2, ?3, ?4, ?5, 1) ON CONFLICT DO UPDATE SET is_behind = 1 WHERE stamp != ?6",
                (
                    (digest(path), path, os.path.dirname(path), scope, project, stamp)
                    for file, stamp, scope, project in files
                    for path in [os.fsencode(file)]
                ),
            )

    def session_of_frames(self, session: str, scope: str, project: str) -> IndexedSession:
        """The session of a client that has no file. It is made on first use."""
        source = digest("frames", session, scope)
        with self._database:
            self._database.execute(
                "INSERT OR IGNORE INTO sessions (source, file, session, scope, project) "
                "VALUES (?, x'', ?, ?, ?)",
                (source, session, scope, project),
            )
        return next(self._sessions("WHERE source = ?", source))

    def files_behind(self) -> list[str]:
        """The files that have something new, the one noted last first."""
        return [session.file for session in self._sessions("WHERE is_behind ORDER BY id DESC")]

    def session_if_behind(self, file: str) -> IndexedSession | None:
        """This file's session, unless it has been read meanwhile."""
        return next(self._sessions("WHERE source = ? AND is_behind", digest(os.fsencode(file))), None)

    def folders(self) -> Iterator[str]:
        """The folders that hold the sessions' files."""
        last = b""
        query = "SELECT min(folder) FROM sessions WHERE folder > ?"  # one step a folder, not one a session
        while last := self._database.execute(query, (last,)).fetchone()[0]:
            yield os.fsdecode(last)

    def sessions_in(self, folder: str) -> list[IndexedSession]:
        """The sessions whose files are, or were, in this folder."""
        return list(self._sessions("WHERE folder = ?", os.fsencode(folder)))

    def stamp_of(self, path: Path | str) -> str:
        """The stamp that `keep_stamp` was last given for this path."""
        rows = self._database.execute("SELECT stamp FROM stamps WHERE path = ?", (os.fsencode(path),))
        return next((str(stamp) for (stamp,) in rows), "")

    def keep_stamp(self, path: Path | str, stamp: str) -> None:
        """Note that a file or folder has been looked through as it was at this stamp."""
        with self._database:
            self._database.execute("REPLACE INTO stamps VALUES (?, ?)", (os.fsencode(path), stamp))

    # Writing messages. Hold the index's lock.

    def keys_of(self, session: IndexedSession) -> dict[str, int]:
        """The id of each message that a session holds, by its key."""
        query = "SELECT key, m.id FROM holders h JOIN messages m ON m.id = h.message WHERE h.session = ?"
        return dict(self._database.execute(query, (session.id,)))

    def store(
        self,
        session: IndexedSession,
        new: Iterable[IndexedMessage],
        *,
        gone: Iterable[int] = (),
        started: str = "",
    ) -> None:
        """Add masked messages to a session, take out those with the ids in `gone`, and save its record."""
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._release(session, gone)
            last_at = session.last_at
            for message in new:
                at = min(max(message.at, 1), _LAST_MS)
                id_, last_at = self._insert(message, session.scope or "", at), max(last_at, at)
                self._database.execute("INSERT OR IGNORE INTO holders VALUES (?, ?)", (session.id, id_))
            self._database.execute(
                "UPDATE sessions SET session = :session, scope = :scope, project = :project, stamp = :stamp, "
                "started = :started, last_at = :last_at, is_behind = 0 WHERE id = :id",
                session._asdict() | {"started": started, "last_at": last_at},
            )

    def remove_sessions(self, sessions: Iterable[IndexedSession]) -> None:
        """Remove sessions, and the messages that no other holds. Call `scrub` afterwards."""
        with self._database:
            for session in sessions:
                self._release(session, self.keys_of(session).values())
                self._database.execute("DELETE FROM sessions WHERE id = ?", (session.id,))

    def keys_between(self, session: str, since: int, until: int) -> list[str]:
        """The keys of what was said in a stretch of the session with this id."""
        rows = self._database.execute(
            "SELECT key FROM sessions s JOIN holders h ON h.session = s.id "
            "JOIN messages m ON m.id = h.message WHERE s.session = ? AND at BETWEEN ? AND ?",
            (session, since, until),
        )
        return [key for (key,) in rows]

    def texts_meeting(self, clauses: Sequence[Clause]) -> Iterator[tuple[str, str]]:
        """The key and text of every stored message that meets these clauses."""
        return self._database.execute(
            "SELECT key, text FROM words CROSS JOIN messages m ON m.id = words.rowid WHERE words MATCH ?",
            (_expression(clauses),),
        )

    def remove_messages(self, keys: Iterable[str]) -> None:
        """Remove messages from every session that holds them. Call `scrub` afterwards."""
        with self._database:
            for key in keys:
                for (id_,) in self._database.execute(
                    "SELECT id FROM messages WHERE key = ?", (key,)
                ).fetchall():
                    self._delete(id_)

    def needs_scrub(self) -> bool:
        """Whether removed text may still lie in the file."""
        return bool(self._database.execute("SELECT 1 FROM needs_scrub").fetchall())

    def scrub(self) -> None:
        """Rewrite the file without what was removed. Raises `PiMemoryError` if a reader never lets go."""
        if not self.needs_scrub():
            return
        with self._database:  # FTS5 keeps a deleted row's terms until it merges its segments
            self._database.execute("INSERT INTO words (words) VALUES ('optimize')")
        self._database.execute("VACUUM")
        if self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise PiMemoryError(
                "Erased text is still in the search index's file, which is in use. Try again."
            )
        with self._database:
            self._database.execute("DELETE FROM needs_scrub")

    def _sessions(self, condition: str, *parameters: object) -> Iterator[IndexedSession]:
        query = f"SELECT {_SESSION_COLUMNS} FROM sessions s {condition}"
        for id_, file, *rest in self._database.execute(query, parameters):
            yield IndexedSession(id_, os.fsdecode(file), *rest)

    def _first_holder(self, message_id: int) -> IndexedSession | None:
        holders = self._sessions(
            "JOIN holders h ON h.session = s.id WHERE h.message = ? ORDER BY started, s.id", message_id
        )
        return next((session for session in holders if not session.is_deleted), None)

    def _insert(self, message: IndexedMessage, scope: str, at: int) -> int:
        """The id of the message, which is added unless the project has it already."""
        execute, first = self._database.execute, _first_id(at)
        if known := execute(
            "SELECT id FROM messages WHERE key = ? AND scope = ?", (message.key, scope)
        ).fetchone():
            return int(known[0])
        [(last,)] = execute(
            "SELECT max(id) FROM messages WHERE id BETWEEN ? AND ?", (first, first + _IDS_A_SECOND)
        )
        id_: int = (last or first) + 1
        row = (id_, message.key, scope, message.role, at, message.text)
        execute("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?)", row)
        execute(
            "INSERT INTO words (rowid, terms) VALUES (?, ?)",
            (id_, terms_of(message.text) + _scope_term(scope)),
        )
        return id_

    def _release(self, session: IndexedSession, message_ids: Iterable[int]) -> None:
        for id_ in message_ids:
            self._database.execute("DELETE FROM holders WHERE session = ? AND message = ?", (session.id, id_))
            if not self._database.execute("SELECT 1 FROM holders WHERE message = ?", (id_,)).fetchall():
                self._delete(id_)

    def _delete(self, message_id: int) -> None:
        self._database.execute("DELETE FROM holders WHERE message = ?", (message_id,))
        self._database.execute("DELETE FROM messages WHERE id = ?", (message_id,))
        self._database.execute("DELETE FROM words WHERE rowid = ?", (message_id,))
        self._database.execute("INSERT OR IGNORE INTO needs_scrub VALUES (1)")


def _first_id(at: int) -> int:
    return at // 1000 * _IDS_A_SECOND


def _scope_term(scope: str) -> str:
    """A term that each message of this project has. No word begins with its sign."""
    return f"§{digest(scope)}"


def _expression(clauses: Iterable[Clause]) -> str:
    """The clauses in FTS5's syntax. A phrase holds only letters and digits, so quoting it is enough."""
    return " AND ".join("(" + " OR ".join(f'"{phrase}"' for phrase in clause) + ")" for clause in clauses)
