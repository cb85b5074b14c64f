"""Find the entries that are most like a given one, or like each of many. Cues play no part in that."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pi_memory._embedding.base import Identity, Vector
from pi_memory._entries.model import Entry
from pi_memory._recall.cells import nearest_vectors
from pi_memory._recall.ranking import overlap
from pi_memory._recall.scope_index import ScopeIndex, centre_for
from pi_memory._recall.tokens import tokens
from pi_memory._recall.vectors import centred, unpack

Neighbours = list[tuple[Entry, float]]
"""Entries with their similarity of 0 to 1, the most similar first."""
CLOSE = 0.6
"""Above this similarity two texts are likely about one fact: the same, corrected, or its sibling."""
_COSINES = (-0.1, 0.55, 1.0)
_OVERLAPS = (0.0, 0.45, 1.0)
"""The cosines of centred vectors, and the shares of common terms, that mean 0, CLOSE and 1."""
_BY_SIGNS = 64
_COMPARED_CHARS = 512


def nearest(
    index: ScopeIndex, entry: Entry, vector: Vector | None, identity: Identity, limit: int, *, in_step: bool
) -> Neighbours:
    """One entry's neighbours in one index. `vector` is that of its first chunk, raw; else words decide."""
    by_words, cosines = _by_words(index, entry, limit), {}
    centre = centre_for(identity, index.meta()) if _knows_meaning(identity) else None
    if vector is not None and centre is not None:
        vector = centred(vector, centre)
        for each in index.candidates({*by_words, *index.by_signs(vector, _BY_SIGNS + limit)}):
            if each.vectors:
                chunks = unpack(each.vectors.packed, len(vector))[: each.vectors.chunks]
                cosines[each.number] = float(np.vecdot(chunks, vector).max())
    if identity.provider == "local":
        by_words = [number for number in by_words if number not in cosines]
    return _ranked(index, entry, cosines, by_words, limit, in_step)


def nearest_of_each(
    index: ScopeIndex, entries: Sequence[Entry], identity: Identity, limit: int
) -> Iterator[Neighbours]:
    """The neighbours of each of these saved entries in turn, at a cost for each that hardly grows.

    In a large scope it may miss a neighbour that `nearest` finds.
    """
    meta, own = index.meta(), index.numbers_of(entries)
    numbers, vectors = index.first_vectors()
    rows = {number: row for row, number in enumerate(numbers)} if _knows_meaning(identity) else {}
    asking = {number: place for place, number in enumerate(n for n in own.values() if n in rows)}
    if asking:
        found, products = nearest_vectors(vectors, vectors[[rows[n] for n in asking]], limit + 1)
    trust_vectors = identity.provider == "local"
    for entry in entries:
        if (number := own.get(entry)) is None:  # it has changed meanwhile
            yield []
            continue
        cosines, by_words = {}, []
        if (place := asking.get(number)) is not None:
            pairs = zip(found[place].tolist(), products[place].tolist(), strict=True)
            cosines = {numbers[row]: cosine for row, cosine in pairs if np.isfinite(cosine)}
        if not (cosines and trust_vectors):
            by_words = _by_words(index, entry, limit)
        elif len(rows) < meta.entries:
            by_words = [other for other in _by_words(index, entry, limit) if other not in rows]
        yield _ranked(index, entry, cosines, by_words, limit, True)


def _knows_meaning(identity: Identity) -> bool:
    """Hashed words only estimate the share of common words, and in a large store some collide."""
    return identity.provider != "hash"


def _terms(entry: Entry) -> frozenset[str]:
    return frozenset(tokens(entry.full_text[:_COMPARED_CHARS]))


def _by_words(index: ScopeIndex, entry: Entry, limit: int) -> list[int]:
    holders = index.holders(_terms(entry))
    return index.by_words({term: count**-0.25 for term, count in holders.items()}, holders, 2 * limit + 4)


def _ranked(
    index: ScopeIndex,
    entry: Entry,
    cosines: Mapping[int, float],
    by_words: Sequence[int],
    limit: int,
    in_step: bool,
) -> Neighbours:
    """The best of the entries found either way. One that was found both ways has the higher similarity."""
    by_meaning = sorted(cosines, key=cosines.__getitem__, reverse=True)[: limit + 1]
    terms, found = _terms(entry) if by_words else frozenset(), []
    for number, (other, _) in index.entries({*by_meaning, *by_words}, in_step=in_step).items():
        similarity = np.interp(cosines.get(number, -1), _COSINES, (0, CLOSE, 1))
        if number in by_words:
            similarity = max(similarity, np.interp(overlap(terms, _terms(other)), _OVERLAPS, (0, CLOSE, 1)))
        if other.id != entry.id:
            found.append((other, float(similarity)))
    return sorted(found, key=lambda pair: -pair[1])[:limit]
