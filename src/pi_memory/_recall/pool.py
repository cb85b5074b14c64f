"""The chunks that one request may draw on, numbered across its scopes, and their raw scores."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from pi_memory._embedding.base import Identity, Matrix, Vector
from pi_memory._entries.model import Entry
from pi_memory._recall.table import EMBEDDED, GONE, Rows, Table

Scores = NDArray[np.float32]
_LEAST_CHUNKS = 50
"""A smaller store tells nothing of which terms are rare, and counts as one of this size."""
_LENGTH_WEIGHT = 0.27
"""BM25's k1 * b / (k1 + 1). An entry is short, so a term counts once however often it occurs."""


class Pool:
    """It keeps to the rows that the tables had when it was made."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        lengths = [table.lengths for table in tables]
        self._sizes = [len(part) for part in lengths]
        self._starts = [0, *accumulate(self._sizes)]
        self._lengths = np.concatenate([*lengths, np.zeros(0, np.float32)])
        self.live = self._states() != GONE
        self.size = int(np.count_nonzero(self.live))

    def entry(self, row: int) -> Entry:
        table, place = self._locate(row)
        return table.entries[place]

    def text(self, row: int) -> str:
        table, place = self._locate(row)
        return table.texts[place]

    def vectors(self, rows: Iterable[int]) -> Matrix:
        return np.array([table.vectors[place] for table, place in map(self._locate, rows)])

    def sketches(self, rows: Iterable[int]) -> list[bytes]:
        return [table.sketches[place] for table, place in map(self._locate, rows)]

    def rows_of(self, entry: Entry) -> list[int]:
        places = zip(self._tables, self._starts, self._sizes, strict=False)
        return [start + row for table, start, size in places for row in table.rows_of(entry) if row < size]

    def embedded(self, identity: Identity) -> NDArray[np.bool_]:
        same = np.repeat([table.identity == identity for table in self._tables], self._sizes)
        return np.where(same, self._states() == EMBEDDED, False)

    def products(self, vector: Vector) -> Scores:
        """Each row's vector times this one."""
        products = np.zeros(len(self.live), np.float32)
        for table, start, size in zip(self._tables, self._starts, self._sizes, strict=False):
            if (vectors := table.vectors).shape[1] == len(vector):
                # A matrix product is no faster, and leaves BLAS threads spinning.
                np.vecdot(vectors[:size], vector, out=products[start : start + size])
        return products

    def bm25(self, weights: Mapping[str, float]) -> tuple[Scores, float]:
        """Every row's score, and that of a chunk with every term, in units of a term that one chunk has."""
        scores, possible = np.zeros(len(self.live), np.float32), sum(weights.values())
        size = max(self.size, _LEAST_CHUNKS)
        unit = _rarity(1, size)
        for term in sorted(set().union(*(table.holds(weights) for table in self._tables))):
            if len(rows := self.postings(term)):
                weight = weights[term] * _rarity(len(rows), size) / unit
                scores[rows] += weight
                possible -= weights[term] - weight
        usual = max(float(self._lengths.sum(where=self.live)) / max(self.size, 1), 1)
        scores /= 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT / usual * self._lengths
        return scores, possible

    def postings(self, term: str) -> Rows:
        """The live rows that hold a term, which some row must hold or have held."""
        places = zip(self._tables, self._starts, self._sizes, strict=False)
        parts = [start + rows[rows < size] for t, start, size in places if len(rows := t.postings(term))]
        rows = np.concatenate(parts)
        return rows.compress(self.live[rows])

    def _states(self) -> NDArray[np.uint8]:
        parts = [table.state[:size] for table, size in zip(self._tables, self._sizes, strict=True)]
        return np.concatenate([*parts, np.zeros(0, np.uint8)])

    def _locate(self, row: int) -> tuple[Table, int]:
        number = bisect_right(self._starts, row) - 1
        return self._tables[number], row - self._starts[number]


def best(scores: Scores, among: NDArray[np.bool_], count: int) -> Rows:
    """The rows of the highest scores, best first."""
    rows = np.flatnonzero(among)
    if len(rows) > count:
        rows = rows[np.argpartition(-scores[rows], count)[:count]]
    return rows[np.lexsort((-rows, -scores[rows]))]


def _rarity(holders: int, size: int) -> float:
    return math.log(1 + (size - holders + 0.5) / (holders + 0.5))
