"""Keep a scope's index in step with its Markdown and its cues, reading only the files that have changed."""

import os
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pi_memory._entries.cues import CueChanges, CueKey, Cues, wording_digest
from pi_memory._entries.model import Entry
from pi_memory._entries.scope import MAIN, file_name
from pi_memory._entries.store import Store
from pi_memory._recall.chunks import chunks
from pi_memory._recall.index_file import BUSY_SECONDS, IndexFile, read_meta
from pi_memory._recall.tokens import tokens
from pi_memory._recall.triggers import anchors_of
from pi_memory._recall.vectors import drop_vectors
from pi_memory._safety.secrets import mask
from pi_memory._workspace import files

_FILES_IN_A_TURN, _FILES_IN_BACKGROUND = 2, 12
"""So many files are indexed in one transaction."""
_CUE_LINES_A_FILE = 500
"""So many lines of cues count as one file's work."""
_GRACE_STEPS = 2
_PATIENCE, _PATIENCE_FOR_LITTLE = 0.05, 1.0
"""A turn waits so long for another writer, which is most likely doing the same work."""

decode_entry = msgspec.json.Decoder(Entry).decode
_decode_cues = msgspec.json.Decoder(Cues).decode


def decode_cues(stored: bytes | None) -> Cues:
    """The cues in a row of the index, or none where there is no row."""
    return _decode_cues(stored) if stored else Cues()


class _CueImport(NamedTuple):
    """A reading of the cue file that takes several transactions."""

    changes: CueChanges
    unseen: set[CueKey]
    """If the file was rewritten: the stored rows that it has not repeated so far."""
    source: object
    """Changes when the index or the cue file is replaced."""


class Follower:
    """Writes one scope's entries, cues and terms into its index. Any thread may call it."""

    def __init__(self, file: IndexFile, store: Store, scope: str, chunk_chars: int) -> None:
        self._file, self._store, self._scope, self._chunk_chars = file, store, scope, chunk_chars
        self._lock = threading.Lock()
        self._cue_import: _CueImport | None = None
        self._last_in_step: tuple[object, ...] = ()

    def catch_up(self, deadline: float | None = None, stop: threading.Event | None = None) -> bool:
        """Index what has changed, until `deadline` on `time.monotonic`. Returns whether nothing is left.

        A few changed files are indexed even past the deadline, so that the next prompt finds a new entry.
        """
        grace = _GRACE_STEPS
        while not (stop and stop.is_set()):
            if not (behind := self._files_behind()):
                return True
            if deadline is None:
                with self._lock:
                    self._step(_FILES_IN_BACKGROUND, BUSY_SECONDS)
                continue
            is_little = grace > 0 and behind <= _FILES_IN_A_TURN * _GRACE_STEPS and not self._cue_import
            grace -= 1
            if not is_little and time.monotonic() >= deadline:
                return False
            if not self._try_step(_PATIENCE_FOR_LITTLE if is_little else _PATIENCE):
                return False
        return False

    def _try_step(self, patience: float) -> bool:
        if not self._lock.acquire(timeout=patience):
            return False
        try:
            self._step(_FILES_IN_A_TURN, patience)
        except files.Busy:
            return False
        finally:
            self._lock.release()
        return True

    def _files_behind(self) -> int:
        """How many files, that of the cues among them, are not as the index has them."""
        versions = self._store.versions(self._scope)
        with self._file.reading() as database:
            meta = read_meta(database)
            now = versions, self._cue_stamp(), self._file.openings, meta.generation
            if now == self._last_in_step:
                return 0
            behind = len(_changed_files(database, versions))
        behind += self._store.cues.changes(self._scope, meta.cue_position).position != meta.cue_position
        if not behind:
            self._last_in_step = now
        return behind

    def _step(self, count: int, patience: float) -> None:
        """Cues come first, so that a new index cuts each entry into terms only once."""
        cue_import, self._cue_import = self._cue_import, None  # a failure starts it over
        # The files are read inside the transaction, so that it cannot bring back what a purge has erased.
        with self._file.writing(patience) as database, self._store.cached_reads(afresh=True):
            rows, position = _Rows(database, self._chunk_chars), read_meta(database).cue_position
            if not cue_import or cue_import.source != self._cue_source():
                cue_import = self._start_cue_import(database, position)
            if cue_import and self._import_cues(rows, cue_import, count * _CUE_LINES_A_FILE):
                database.execute("UPDATE meta SET cue_position = ?", [cue_import.changes.position])
                cue_import = None
            if not cue_import:
                versions = self._store.versions(self._scope)
                names = _changed_files(database, versions)[:count]
                rows.replace_files(names, versions, self._store.entries_in(self._scope, names))
            rows.save_counts()
        self._cue_import = cue_import

    def _start_cue_import(self, database: sqlite3.Connection, position: str) -> _CueImport | None:
        if (changes := self._store.cues.changes(self._scope, position)).position == position:
            return None
        stored = set(database.execute("SELECT id, wording FROM cues")) if changes.from_start else set()
        return _CueImport(changes, stored, self._cue_source())

    def _cue_stamp(self) -> files.Stamp:
        return files.stamp(self._store.cues.path(self._scope))

    def _cue_source(self) -> object:
        stamp = self._cue_stamp()
        return self._file.openings, stamp and stamp[3]

    def _import_cues(self, rows: "_Rows", cue_import: _CueImport, count: int) -> bool:
        """Take in the next `count` lines. Returns whether those were the last."""
        lines = list(islice(cue_import.changes.lines, count))
        for key, line in {line.key: line for line in lines}.items():
            cue_import.unseen.discard(key)
            rows.set_cues(key, Cues(line.cues, line.triggers))
        if len(lines) < count:
            for key in cue_import.unseen:
                rows.set_cues(key, None)
        return len(lines) < count


def _changed_files(database: sqlite3.Connection, versions: Mapping[str, str]) -> list[str]:
    """The files that the index has otherwise than they are: MEMORY.md, then the newest, then those gone."""
    stored = {os.fsdecode(name): version for name, version in database.execute("SELECT * FROM files")}
    changed = (name for name in stored.keys() | versions.keys() if stored.get(name) != versions.get(name))
    return sorted(changed, key=lambda name: (name in versions, name == MAIN, name), reverse=True)


class _Rows:
    """The changes of one transaction. It keeps the words, the counts and the vectors true to the entries."""

    def __init__(self, database: sqlite3.Connection, chunk_chars: int) -> None:
        self._database, self._chunk_chars = database, chunk_chars
        self._holders, self._entries, self._chunks = Counter[str](), 0, 0
        self._words: list[tuple[str | None, int, str]] = []
        """The changes for FTS5, which come last: it writes a segment whenever another statement begins."""
        self._has_deleted = False

    def replace_files(
        self, names: Sequence[str], versions: Mapping[str, str], entries: Iterable[Entry]
    ) -> None:
        """Have these files hold these entries. One that only moved from another file keeps its vectors."""
        database, gone = self._database, set[int]()
        for name in map(os.fsencode, names):
            gone.update(n for (n,) in database.execute("SELECT number FROM entries WHERE file = ?", [name]))
            database.execute("DELETE FROM files WHERE name = ?", [name])
        present = [(os.fsencode(name), versions[name]) for name in names if name in versions]
        database.executemany("INSERT INTO files VALUES (?, ?)", present)
        for entry in entries:
            if not entry.done:
                gone.discard(self._put(entry))
        self._remove(gone)

    def set_cues(self, key: CueKey, cues: Cues | None) -> None:
        """Store or delete the cues of one wording, and index its entry anew if that is there."""
        database, where = self._database, "WHERE id = ? AND wording = ?"
        (old,) = database.execute(f"SELECT cues FROM cues {where}", key).fetchone() or (None,)
        if old == (new := cues and msgspec.json.encode(cues)):
            return
        if old:
            database.execute(f"DELETE FROM cues {where}", key)
            self._has_deleted = True
        if new:
            database.execute("INSERT INTO cues VALUES (?, ?, ?)", (*key, new))
        if row := database.execute(
            f"SELECT number, chunks, terms, entry FROM entries {where}", key
        ).fetchone():
            number, count, old_terms, stored = row
            self._set_anchors(number, entry := decode_entry(stored), cues := cues or Cues())
            if cues.cues != decode_cues(old).cues:
                terms = _terms_of(entry, cues)
                database.execute("UPDATE entries SET terms = ? WHERE number = ?", (terms, number))
                self._remove_words(number, old_terms)
                self._add_words(number, terms)
                database.execute("REPLACE INTO pending VALUES (?, ?)", (number, count))

    def save_counts(self) -> None:
        """Write what was gathered. Call it last."""
        database = self._database
        for command, number, terms in self._words:
            database.execute(
                "INSERT INTO words (words, rowid, terms) VALUES (?, ?, ?)", (command, number, terms)
            )
        database.executemany(
            "INSERT INTO term_counts VALUES (?, ?) "
            "ON CONFLICT (term) DO UPDATE SET holders = holders + excluded.holders",
            sorted(item for item in self._holders.items() if item[1]),
        )
        fewer = ([term] for term, change in self._holders.items() if change < 0)
        database.executemany("DELETE FROM term_counts WHERE term = ? AND holders <= 0", fewer)
        database.execute(
            "UPDATE meta SET entries = entries + ?, chunks = chunks + ?, has_deleted = has_deleted OR ?",
            (self._entries, self._chunks, self._has_deleted),
        )

    def _put(self, entry: Entry) -> int:
        """Add an entry, or bring its row up to date. Returns its number."""
        database, key = self._database, (entry.id, wording_digest(entry))
        name = os.fsencode(file_name(entry))
        query = "SELECT number, wording, file, was_masked, entry FROM entries WHERE id = ?"
        old = database.execute(query, [entry.id]).fetchone()
        if old and old[2:] == (name, False, _encode(entry)):  # most of a changed file, and spares the masking
            return int(old[0])
        masked = replace(entry, text=mask(entry.text), context=entry.context and mask(entry.context))
        fields = name, masked != entry, _encode(masked)
        if old and old[1] == key[1]:
            update = "UPDATE entries SET file = ?, was_masked = ?, entry = ? WHERE number = ?"
            database.execute(update, (*fields, old[0]))
            return int(old[0])
        if old:
            self._remove([old[0]])
        row = database.execute("SELECT cues FROM cues WHERE id = ? AND wording = ?", key).fetchone()
        cues = decode_cues(row and row[0])
        terms, count = _terms_of(masked, cues), len(chunks(masked.full_text, self._chunk_chars))
        insert = "INSERT INTO entries (number, id, wording, file, was_masked, entry, chunks, terms)"
        row = old and old[0], *key, *fields, count, terms
        number = database.execute(f"{insert} VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
        database.execute("REPLACE INTO pending VALUES (?, ?)", (number, count))
        self._add_words(number, terms)
        self._set_anchors(number, masked, cues)
        self._entries += 1
        self._chunks += count
        return number

    def _remove(self, numbers: Iterable[int]) -> None:
        database = self._database
        for number in (numbers := sorted(numbers)):
            [(count, terms)] = database.execute(
                "SELECT chunks, terms FROM entries WHERE number = ?", [number]
            )
            database.execute("DELETE FROM entries WHERE number = ?", [number])
            database.execute("DELETE FROM anchors WHERE number = ?", [number])
            self._remove_words(number, terms)
            self._entries -= 1
            self._chunks -= count
        drop_vectors(database, numbers)

    def _set_anchors(self, number: int, entry: Entry, cues: Cues) -> None:
        self._database.execute("DELETE FROM anchors WHERE number = ?", [number])
        rows = ((anchor, number, pattern) for anchor, pattern in anchors_of(entry.full_text, cues.triggers))
        self._database.executemany("INSERT INTO anchors VALUES (?, ?, ?)", rows)

    def _add_words(self, number: int, terms: str) -> None:
        self._words.append((None, number, terms))
        self._holders.update(terms.split())

    def _remove_words(self, number: int, terms: str) -> None:
        self._words.append(("delete", number, terms))
        self._holders.subtract(terms.split())
        self._has_deleted = True


def _encode(entry: Entry) -> bytes:
    return msgspec.json.encode(replace(entry, project_id="", file=""))


def _terms_of(entry: Entry, cues: Cues) -> str:
    return " ".join(dict.fromkeys(tokens(" ".join([entry.full_text, *cues.cues]))))
