"""memory.vec.sqlite: vectors by the hash of their text. Losing it costs only the time to embed again."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pi_memory._embedding.base import Identity
from pi_memory._embedding.reading import SKETCH, Reading
from pi_memory._errors import PiMemoryError, describe
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.log import logger_for
from pi_memory._workspace.windows import sqlite_uri

_APPLICATION_ID = 0x50694D32
_SCHEMA = f"""
PRAGMA page_size = 8192;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
CREATE TABLE meta (identity TEXT NOT NULL, generation INTEGER NOT NULL, pending INTEGER NOT NULL);
CREATE TABLE vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL);
"""
_BUSY_SECONDS = 5.0
_KEYS_A_STATEMENT = 900
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_FAILURES = (sqlite3.Error, OSError, PiMemoryError)


class Stats(NamedTuple):
    generation: int = 0
    chunks: int = 0
    pending: int = 0
    """Chunks that have no vector yet."""
    identity: Identity | None = None


def stored_stats(path: Path, *, count: bool = True) -> Stats:
    """What the file says of itself. One that is missing, damaged or foreign has no identity."""
    with suppress(*_FAILURES), _connect(path, "ro") as db:
        stats = _meta(db)
        (stored,) = db.execute("SELECT count(*) FROM vectors").fetchone() if count else (0,)
        return stats._replace(chunks=stored + stats.pending)
    return Stats()


class VectorFile:
    """Each call opens the file anew, since any other process may have replaced or deleted it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path = folder.index
        self._claimed: Identity | None = None

    def read(self, identity: Identity, keys: Sequence[bytes], patience: float) -> dict[bytes, Reading] | None:
        """Those of these vectors that are stored. None when a writer was busy for `patience` seconds."""
        found: dict[bytes, bytes] = {}
        try:
            with _connect(self._path, "rw", patience) as db:
                db.execute("BEGIN")
                if _meta(db).identity != identity:
                    return {}
                for start in range(0, len(keys), _KEYS_A_STATEMENT):
                    some = keys[start : start + _KEYS_A_STATEMENT]
                    marks = ",".join("?" * len(some))
                    found.update(db.execute(f"SELECT key, vector FROM vectors WHERE key IN ({marks})", some))
        except _FAILURES as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                return None
        return {key: reading for key, blob in found.items() if (reading := _sound(blob, identity.dim))}

    def keys(self) -> set[bytes]:
        with suppress(*_FAILURES), _connect(self._path, "rw") as db:
            return {key for (key,) in db.execute("SELECT key FROM vectors")}
        return set()

    def claim(self, identity: Identity, *, thorough: bool = False) -> None:
        """Start afresh unless the file is sound and this embedder's.

        Unless `thorough`, it is taken from another embedder only once, so that two do not take turns.
        """
        with self._optional(), self._folder.lock("index"):
            owner = self._owner(thorough)
            if owner is None or (owner != identity and (thorough or self._claimed != identity)):
                self._create(identity)
            self._claimed = identity

    def write(self, stats: Stats, readings: Mapping[bytes, Reading]) -> None:
        """Add vectors made by `stats.identity`, and record the generation and what is pending."""
        with self._optional(), self._changing() as db:
            if _meta(db).identity == stats.identity:
                rows = ((key, reading.pack()) for key, reading in readings.items())
                db.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)
                db.execute(
                    "UPDATE meta SET generation = max(generation, ?), pending = ?",
                    (stats.generation, stats.pending),
                )

    def keep_only(self, live: Callable[[], Set[bytes]]) -> None:
        """Overwrite every other row. A file that is not ours may hold text, and so is deleted."""
        if not self._path.exists():
            return
        try:
            with self._folder.lock("index"):
                if self._owner(thorough=True) is None:
                    self._delete()
                    return
            # The stored keys come first, so that what another process adds meanwhile is not taken for stale.
            if stale := self.keys() - live():
                with self._changing() as db:
                    db.executemany("DELETE FROM vectors WHERE key = ?", ((key,) for key in stale))
        except (sqlite3.Error, OSError) as error:
            raise PiMemoryError(f"{self._path} cannot be cleaned ({describe(error)}). Delete it.") from None

    def _owner(self, thorough: bool) -> Identity | None:
        """None for a file that is missing, damaged or foreign."""
        if not self._path.exists():
            return None
        try:
            with _connect(self._path, "rw") as db:
                sound = not thorough or db.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
                return _meta(db).identity if sound else None
        except sqlite3.Error as error:
            if _code(error) in _DAMAGE:
                return None
            raise

    def _create(self, identity: Identity) -> None:
        existed = self._path.exists()
        self._delete()
        self._path.touch(0o600)
        with _connect(self._path, "rw") as db:
            db.executescript(_SCHEMA)
            db.execute("INSERT INTO meta VALUES (?, 0, 0)", (json.dumps(identity),))
            db.execute("COMMIT")
        if existed:
            logger_for(self._folder).info("index rebuilt for %s %s", identity.provider, identity.model)

    def _delete(self) -> None:
        for suffix in ("-wal", "-shm", "-journal", ""):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    @contextmanager
    def _changing(self) -> Iterator[sqlite3.Connection]:
        with self._folder.lock("index"):
            try:
                with _connect(self._path, "rw") as db:
                    db.executescript("PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
                    yield db
                    db.execute("COMMIT")
            except sqlite3.Error as error:
                if _code(error) not in _DAMAGE:
                    raise
                self._delete()

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            logger_for(self._folder).exception("index not saved: %s", describe(error))


def _connect(path: Path, mode: str, patience: float = _BUSY_SECONDS) -> closing[sqlite3.Connection]:
    uri = f"{sqlite_uri(Path(os.path.abspath(path)))}?mode={mode}"
    return closing(sqlite3.connect(uri, timeout=patience, isolation_level=None, uri=True))


def _sound(blob: object, dim: int) -> Reading | None:
    if not isinstance(blob, bytes) or len(blob) < 4 * dim or (len(blob) - 4 * dim) % SKETCH.itemsize:
        return None
    reading = Reading.unpack(blob, dim)
    return reading if abs(reading.vector).max() <= 1.001 else None


def _meta(db: sqlite3.Connection) -> Stats:
    if db.execute("PRAGMA application_id").fetchone() == (_APPLICATION_ID,):
        with suppress(TypeError, ValueError):
            identity, generation, pending = db.execute("SELECT * FROM meta").fetchone()
            return Stats(int(generation), 0, int(pending), Identity(*json.loads(identity)))
    return Stats()


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
