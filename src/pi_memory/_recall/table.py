"""One scope's chunks in memory: their terms and their vectors, kept in step with its files."""

import threading
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pi_memory._embedding.base import Identity, Matrix
from pi_memory._embedding.reading import Reading
from pi_memory._entries.model import Entry
from pi_memory._recall.chunks import chunks, key_of
from pi_memory._recall.tokens import tokens

Rows = NDArray[np.intp]
Files = Mapping[str, tuple[Entry, ...]]
GONE, UNSOUGHT, PENDING, EMBEDDED = range(4)
"""A row's state. An unsought row has not been looked for in the vector file."""


class Table:
    """Writers hold `lock`. Rows are only added, and `lengths` grows last, so readers may go by its size."""

    def __init__(self, chunk_chars: int) -> None:
        self.lock = threading.RLock()
        self.entries: list[Entry] = []
        self.texts: list[str] = []
        self.state = np.zeros(0, np.uint8)
        self.lengths = np.zeros(0, np.float32)
        self.identity: Identity | None = None
        self.vectors: Matrix = np.zeros((0, 0), np.float32)
        """At least as many rows as the table has. Only those that are EMBEDDED mean anything."""
        self.sketches: list[bytes] = []
        self._chunk_chars = chunk_chars
        self._postings: defaultdict[str, array[int]] = defaultdict(partial(array, "i"))
        self._rows: dict[str, range] = {}
        self._files: Files = {}

    @property
    def count(self) -> int:
        """How many entries it holds."""
        return len(self._rows)

    @property
    def wasteful(self) -> bool:
        """Whether so many rows are gone that a new table should take its place."""
        return len(self.state) > 2 * int(np.count_nonzero(self.state)) + 1000

    def update(self, files: Files) -> bool:
        """Follow the files that changed, and say whether any entry did."""
        if files is self._files:
            return False
        old, new = (
            {e.id: e for name in a if a[name] is not b.get(name) for e in a[name] if not e.done}
            for a, b in ((self._files, files), (files, self._files))
        )
        self._files = files
        state = self.state.copy()
        for entry in old.values():
            rows = self._rows[entry.id]
            if entry.id in new and new[entry.id].full_text == entry.full_text:
                self.entries[rows.start : rows.stop] = [new[entry.id]] * len(rows)
            else:
                state[self._rows.pop(entry.id)] = GONE
        lengths = [n for entry in new.values() if entry.id not in self._rows for n in self._add(entry)]
        self.state = np.append(state, np.full(len(lengths), UNSOUGHT, np.uint8))
        self._make_room()
        self.lengths = np.append(self.lengths, np.array(lengths, np.float32))
        return old != new

    def holds(self, terms: Iterable[str]) -> set[str]:
        return {term for term in terms if term in self._postings}

    def postings(self, term: str) -> Rows:
        """The rows that hold a term, or did."""
        with self.lock:
            return np.array(self._postings.get(term, ()), np.intp)

    def rows_of(self, entry: Entry) -> range:
        rows = self._rows.get(entry.id, range(0))
        return rows if rows and self.entries[rows[0]].full_text == entry.full_text else range(0)

    def where(self, *states: int) -> list[int]:
        return [row for state in states for row in np.flatnonzero(self.state == state).tolist()]

    def keys(self, rows: Iterable[int]) -> list[bytes]:
        return [key_of(self.texts[row]) for row in rows]

    def expect(self, identity: Identity) -> None:
        """Hold this embedder's vectors from now on."""
        if identity != self.identity:
            self.state = np.minimum(self.state, UNSOUGHT)
            self.vectors = np.zeros((len(self.vectors), identity.dim), np.float32)
            self.identity = identity

    def fill(self, rows: list[int], readings: Sequence[Reading]) -> None:
        for row, reading in zip(rows, readings, strict=True):
            self.vectors[row], self.sketches[row] = reading
        self.mark(rows, EMBEDDED)

    def mark(self, rows: list[int], state: int) -> None:
        marked = self.state.copy()
        marked[rows] = np.where(marked[rows] == GONE, GONE, np.maximum(marked[rows], state))
        self.state = marked

    def _add(self, entry: Entry) -> list[int]:
        first, lengths = len(self.texts), []
        for row, chunk in enumerate(chunks(entry.full_text, self._chunk_chars), first):
            terms = set(tokens(chunk))
            for term in terms:
                self._postings[term].append(row)
            lengths.append(len(terms))
            self.entries.append(entry)
            self.texts.append(chunk)
            self.sketches.append(b"")
        self._rows[entry.id] = range(first, len(self.texts))
        return lengths

    def _make_room(self) -> None:
        if len(self.vectors) < len(self.texts):
            larger = np.zeros((len(self.texts) * 5 // 4 + 64, self.vectors.shape[1]), np.float32)
            larger[: len(self.vectors)] = self.vectors
            self.vectors = larger
