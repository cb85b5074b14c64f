"""Every scope's table, and the work of giving each chunk its vector."""

import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from pi_memory._embedding.base import Embedder
from pi_memory._embedding.reading import Reading, read_backlog, read_prompt
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError
from pi_memory._recall.query import result_by
from pi_memory._recall.table import EMBEDDED, PENDING, UNSOUGHT, Table
from pi_memory._recall.vectors import Stats, VectorFile, stored_stats
from pi_memory._safety.secrets import mask
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.settings import Settings

_JOB = "Indexing new entries"
_BATCH = 32
_PAGE = 2000
"""So many vectors pass to or from the file at once."""
_HANDFUL = 8
_FRESH_BYTES = 1500
"""A request embeds missing chunks itself while they are a handful, and no more text than this."""


class Tables:
    def __init__(
        self, folder: Folder, store: Store, embedder: Embedder, settings: Settings, jobs: Jobs
    ) -> None:
        self.generation = stored_stats(folder.index, count=False).generation
        self._store, self._embedder, self._settings = store, embedder, settings
        self._jobs = jobs
        self._file = VectorFile(folder)
        self._tables: dict[str, Table] = {}
        self._unsaved: dict[tuple[Table, int], None] = {}
        self._lock = threading.Lock()
        self._embedding = threading.Lock()
        self._first: list[str] | None = None
        """The scopes to begin with, while a further pass over the backlog is wanted."""
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def get(self, scope: str) -> Table:
        """A scope's table, as its files are now."""
        with self._lock:
            if scope not in self._tables or self._tables[scope].wasteful:
                self._tables[scope] = Table(self._settings.chunk_max_chars)
            table = self._tables[scope]
        with table.lock:
            if table.update(self._store.files(scope)):
                self._advance()
        return table

    def load(self, table: Table, deadline: float | None = None) -> None:
        """Take from the file the vectors that the table has not looked for yet."""
        if not (identity := self._embedder.identity).dim:
            return
        with table.lock:
            table.expect(identity)
            rows = table.where(UNSOUGHT)
        for start in range(0, len(rows), _PAGE):
            if deadline is not None and time.monotonic() >= deadline:
                return
            self._seek(table, rows[start : start + _PAGE], 5.0 if deadline is None else 0.05)

    def catch_up(self, scopes: Sequence[str], tables: Sequence[Table], deadline: float | None) -> None:
        """Within a request: embed a few new chunks at once, and leave more to the background."""
        for table in tables:
            self.load(table, deadline)
        missing = [(table, table.where(UNSOUGHT, PENDING)) for table in tables]
        if not (count := sum(len(rows) for _, rows in missing)):
            return
        fresh = [(table, row) for table, rows in missing for row in rows] if count <= _HANDFUL else []
        if sum(len(table.texts[row].encode()) for table, row in fresh) <= _FRESH_BYTES:
            futures = [read_prompt(self._embedder, mask(table.texts[row])) for table, row in fresh]
            for (table, row), future in zip(fresh, futures, strict=True):
                if reading := result_by(future, deadline):
                    self._fill(table, [row], [reading])
        self.wake(scopes, self._settings.reindex_debounce_ms / 1000)

    def wake(self, scopes: Sequence[str], delay: float = 0) -> None:
        """Have the backlog embedded in the background, these scopes first."""
        with self._lock:
            self._first = list(scopes)
            if not self._thread and not self._closed.is_set():
                self._thread = threading.Thread(target=self._work, args=[delay], name="backlog", daemon=True)
                self._thread.start()

    def complete(self, scopes: Sequence[str] | None, progress: Callable[[int, int], None] | None) -> int:
        self._embedder.start()
        tables = [self.get(scope) for scope in (self._store.scopes() if scopes is None else scopes)]
        self._prepare(tables, thorough=scopes is None)
        done, total = 0, sum(len(table.where(UNSOUGHT, PENDING)) for table in tables)
        for table in tables:
            while self._embed_batch(table):
                done = max(done, total - sum(len(t.where(UNSOUGHT, PENDING)) for t in tables))
                if progress:
                    progress(done, total)
        if self._closed.is_set():
            raise PiMemoryError("Indexing was stopped before it had finished. Run `pi-memory reindex`.")
        self._mirror(tables, prune=scopes is None)
        return sum(table.count for table in tables)

    def stats(self) -> Stats:
        for scope in self._store.scopes():
            self.load(self.get(scope))
        return self._stats()

    def purge(self) -> None:
        self._file.keep_only(self._live_keys)

    def close(self) -> None:
        self._closed.set()
        self._save()

    def _work(self, delay: float) -> None:
        while True:
            self._closed.wait(delay)
            with self._lock:
                first, self._first = self._first, None
                if first is None or self._closed.is_set():
                    self._thread = None
                    return
            try:
                self._pass(first)
                self._jobs.record_success(_JOB)
            except Exception as error:  # the next request that misses a vector tries again
                if not (self._closed.is_set() or self._embedder.problem):  # which every turn reports
                    self._jobs.record_failure(_JOB, "", error)

    def _pass(self, first: Sequence[str]) -> None:
        """Embed scope after scope, and give way when another is asked for."""
        self._save()
        for scope in dict.fromkeys([*first, *self._store.scopes()]):
            self._prepare([table := self.get(scope)])
            while self._embed_batch(table):
                if self._first not in (None, first):
                    return

    def _prepare(self, tables: Sequence[Table], thorough: bool = False) -> None:
        """Load what is stored, with the embedder's identity known and the file its own."""
        for table in tables:
            self.load(table)
        if not self._embedder.wait():
            raise PiMemoryError(self._embedder.problem or "The embedder has stopped. Try again.")
        if not self._embedder.identity.dim:
            self._embedder.embed(["memory"])
        if thorough or any(table.count for table in tables):
            self._file.claim(self._embedder.identity, thorough=thorough)
        for table in tables:
            self.load(table)

    def _embed_batch(self, table: Table) -> bool:
        with self._embedding:
            rows = table.where(UNSOUGHT, PENDING)[-_BATCH:]
            if not rows or self._closed.is_set():
                return False
            # Another process may have done some meanwhile.
            if rows := self._seek(table, rows, 5.0):
                self._fill(
                    table, rows, read_backlog(self._embedder, [mask(table.texts[row]) for row in rows])
                )
                self._save()
            return True

    def _seek(self, table: Table, rows: list[int], patience: float) -> list[int]:
        """Fill rows from the file, and return those that it lacks."""
        identity, keys = self._embedder.identity, table.keys(rows)
        if (stored := self._file.read(identity, keys, patience)) is None:
            return rows
        found = {row: stored[key] for row, key in zip(rows, keys, strict=True) if key in stored}
        with table.lock:
            table.expect(identity)
            table.fill(list(found), list(found.values()))
            table.mark(rows, PENDING)
            return [row for row in rows if table.state[row] == PENDING]

    def _fill(self, table: Table, rows: list[int], readings: Sequence[Reading]) -> None:
        with table.lock:
            table.expect(self._embedder.identity)
            table.fill(rows, readings)
        with self._lock:
            self._unsaved.update(dict.fromkeys((table, row) for row in rows))
        self._advance()

    def _save(self) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            self._file.claim(self._embedder.identity)
            self._write(list(unsaved))

    def _write(self, places: Sequence[tuple[Table, int]]) -> None:
        readings = {
            table.keys([row])[0]: Reading(table.vectors[row], table.sketches[row])
            for table, row in places
            if table.state[row] == EMBEDDED
        }
        self._file.write(self._stats(), readings)

    def _mirror(self, tables: Sequence[Table], prune: bool) -> None:
        """Write what the file lacks, as it does once it was deleted or rebuilt."""
        stored, places = self._file.keys(), []
        for table in tables:
            rows = table.where(EMBEDDED)
            places += [(table, r) for r, key in zip(rows, table.keys(rows), strict=True) if key not in stored]
        for start in range(0, len(places) + 1, _PAGE):
            self._write(places[start : start + _PAGE])
        if prune:
            with self._jobs.attempt("Pruning the index"):
                self.purge()

    def _live_keys(self) -> set[bytes]:
        tables = map(self.get, self._store.scopes())
        return {key for table in tables for key in table.keys(table.where(UNSOUGHT, PENDING, EMBEDDED))}

    def _stats(self) -> Stats:
        states = [table.state for table in list(self._tables.values())]
        chunks = sum(int(np.count_nonzero(state)) for state in states)
        embedded = sum(int(np.count_nonzero(state == EMBEDDED)) for state in states)
        return Stats(self.generation, chunks, chunks - embedded, self._embedder.identity)

    def _advance(self) -> None:
        with self._lock:
            self.generation += 1
