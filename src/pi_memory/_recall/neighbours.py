"""Find the entries that are most like a given one, or like each of many."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pi_memory._embedding.base import Identity, Vector
from pi_memory._entries.model import Entry
from pi_memory._recall.cells import nearest_vectors
from pi_memory._recall.pool import Pool, Scores, best
from pi_memory._recall.ranking import overlap
from pi_memory._recall.table import Rows
from pi_memory._recall.tokens import tokens

Neighbours = list[tuple[Entry, float]]
"""Entries with their similarity of 0 to 1, the most similar first."""
CLOSE = 0.6
"""Above this similarity two texts are likely about one fact: the same, corrected, or its sibling."""
_COSINES = (0.7, 0.88, 1.0)
_OVERLAPS = (0.0, 0.45, 1.0)
"""The local model's cosines, and the shares of common terms, that mean 0, CLOSE and 1."""
_SAMPLE = 256
"""Among many entries, what is a usual cosine is judged from about so many."""
_MAX_POSTINGS = 2000
"""Among many entries, the search by words for each one reads at most so many rows."""


def nearest(
    pool: Pool, entry: Entry, text: str, vector: Vector | None, identity: Identity, limit: int
) -> Neighbours:
    """One entry's neighbours, by a full scan. `text` is the chunk that stands for it, with its `vector`."""
    terms, count = frozenset(tokens(text)), _candidates(limit)
    others = pool.live.copy()
    others[pool.rows_of(entry)] = False
    words, _ = pool.bm25(dict.fromkeys(terms, 1.0))
    by_meaning: dict[int, float] = {}
    if vector is not None:
        cosines, embedded = pool.products(vector), others & pool.embedded(identity)
        rows = best(cosines, embedded, count)
        by_meaning = _similarities(rows, cosines[rows], cosines[embedded], identity)
        if identity.provider == "local":
            others &= ~embedded
    return _ranked(pool, entry, terms, by_meaning, best(words, others & (words > 0), count), limit)


def nearest_of_each(
    pool: Pool, entries: Sequence[Entry], identity: Identity, limit: int
) -> Iterator[Neighbours]:
    """The neighbours of each of these saved entries in turn, at a cost for each that hardly grows.

    In a large pool it may miss a neighbour that `nearest` finds.
    """
    count, embedded = _candidates(limit), pool.embedded(identity)
    own_rows = [pool.rows_of(entry) for entry in entries]
    by_meaning = _MeaningSearch(pool, identity, [own for own in own_rows if own and embedded[own[0]]], count)
    by_words, unembedded = _WordSearch(pool), pool.live & ~embedded
    any_unembedded = bool(unembedded.any())
    for entry, own in zip(entries, own_rows, strict=True):
        if not own:  # it has changed meanwhile
            yield []
            continue
        terms = frozenset(tokens(pool.text(own[0])))
        if not embedded[own[0]] or identity.provider != "local":
            rows = by_words.find(terms, own, pool.live, count)
        else:
            rows = by_words.find(terms, own, unembedded, count) if any_unembedded else np.zeros(0, np.intp)
        yield _ranked(pool, entry, terms, by_meaning.find(own), rows, limit)


class _MeaningSearch:
    """The rows nearest in meaning to each of many entries, found at once. An entry is its list of rows."""

    def __init__(self, pool: Pool, identity: Identity, entries: Sequence[list[int]], count: int) -> None:
        self._identity = identity
        self._number_by_row = {own[0]: number for number, own in enumerate(entries)}
        if not entries:
            return
        rows = np.flatnonzero(pool.embedded(identity))
        vectors = pool.vectors(rows.tolist())
        queries = vectors[np.searchsorted(rows, list(self._number_by_row))]
        places, self._cosines = nearest_vectors(vectors, queries, count + max(map(len, entries)))
        self._rows = rows[places]
        step = max(len(rows) // _SAMPLE, 1)
        self._sample_rows, self._sample_cosines = rows[::step], queries @ vectors[::step].T

    def find(self, own: list[int]) -> dict[int, float]:
        """The similarity of each near row; none for an entry without a vector."""
        if (number := self._number_by_row.get(own[0])) is None:
            return {}
        rows, cosines = self._rows[number], self._cosines[number]
        found = np.isfinite(cosines) & _outside(rows, own)
        sample = self._sample_cosines[number][_outside(self._sample_rows, own)]
        return _similarities(rows[found], cosines[found], sample, self._identity)


class _WordSearch:
    """Finds the rows that share a text's rarest terms. Common terms cost the most, and are left out."""

    def __init__(self, pool: Pool) -> None:
        self._size, self._postings = pool.size, cache(pool.postings)

    def find(self, terms: frozenset[str], own: list[int], among: NDArray[np.bool_], count: int) -> Rows:
        """The best `count` rows of `among`, other than the text's `own`."""
        holders, room = [], _MAX_POSTINGS
        for rows in sorted(map(self._postings, sorted(terms)), key=len):
            if room <= 0:
                break
            holders.append(rows[-room:])
            room -= len(rows)
        if not holders:
            return np.zeros(0, np.intp)
        sizes = np.array([len(rows) for rows in holders])
        rows, places = np.unique(np.concatenate(holders), return_inverse=True)
        scores = np.bincount(places, np.repeat(np.log1p(self._size / sizes), sizes)).astype(np.float32)
        return rows[best(scores, among[rows] & _outside(rows, own), count)]


def _candidates(limit: int) -> int:
    """How many rows to look at for so many neighbours, since one entry may have several."""
    return 2 * limit + 4


def _outside(rows: Rows, own: list[int]) -> NDArray[np.bool_]:
    """Which rows are not among an entry's own, which are consecutive."""
    return (rows < own[0]) | (rows > own[-1])


def _similarities(rows: Rows, cosines: Scores, sample: Scores, identity: Identity) -> dict[int, float]:
    """Each row's cosine as a similarity. `sample` holds the same text's cosines to rows of any kind."""
    if identity.provider == "local":
        levels = np.interp(cosines, _COSINES, (0, CLOSE, 1))
    else:
        # Another model's scale is unknown, so measure from what is usual here up to the same text.
        usual = float(np.median(sample)) if len(sample) >= 8 else 0.8
        levels = np.clip((cosines - usual) / max(1 - usual, 0.05), 0, 1)
    return dict(zip(rows.tolist(), levels.tolist(), strict=True))


def _ranked(
    pool: Pool, entry: Entry, terms: frozenset[str], by_meaning: dict[int, float], by_words: Rows, limit: int
) -> Neighbours:
    """The best entries among the rows found either way. A row found both ways has the higher similarity."""
    similar = dict(by_meaning)
    shared = [overlap(terms, frozenset(tokens(pool.text(row)))) for row in by_words.tolist()]
    for row, level in zip(
        by_words.tolist(), np.interp(shared, _OVERLAPS, (0, CLOSE, 1)).tolist(), strict=True
    ):
        similar[row] = max(similar.get(row, 0), level)
    found: dict[Entry, float] = {}
    for row in sorted(similar, key=lambda row: -similar[row]):
        if (other := pool.entry(row)).id != entry.id:
            found.setdefault(other, similar[row])
    return list(found.items())[:limit]
