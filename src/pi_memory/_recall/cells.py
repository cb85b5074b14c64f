"""Find the nearest vectors of many queries at a bounded cost for each, by sorting the vectors into cells."""

import numpy as np
from numpy.typing import NDArray

from pi_memory._embedding.base import Matrix

_CELL_SIZE = 256
"""How many vectors a cell holds on average."""
_CELLS_SEARCHED = 16
_REFINEMENTS = 2
_BLOCK = 1024
"""So many vectors are multiplied at once, which bounds the memory."""


def nearest_vectors(vectors: Matrix, queries: Matrix, count: int) -> tuple[NDArray[np.intp], Matrix]:
    """For each query, the places of the `count` vectors with the highest products, and those products.

    They come in no order, and a product of minus infinity fills a place for which no vector was found.
    A query searches only the cells nearest to it. That is all of them up to about 4,000 vectors, and
    with a few hundred queries or fewer no cells are made, since a full search then costs less.
    """
    cells = 1 if len(queries) <= _CELL_SIZE else max(len(vectors) // _CELL_SIZE, 1)
    centres = _centres(vectors, cells)
    homes = _nearest_centres(vectors, centres, 1)[:, 0]
    searched = _nearest_centres(queries, centres, _CELLS_SEARCHED)
    places = np.zeros((len(queries), count), np.intp)
    products = np.full((len(queries), count), -np.inf, np.float32)
    for cell in range(cells):
        askers = np.flatnonzero((searched == cell).any(axis=1))
        for members in _blocks(np.flatnonzero(homes == cell)):
            for block in _blocks(askers):
                both = np.hstack([products[block], queries[block] @ vectors[members].T])
                where = np.hstack([places[block], np.broadcast_to(members, (len(block), len(members)))])
                best = np.argpartition(both, -count, axis=1)[:, -count:]
                products[block] = np.take_along_axis(both, best, axis=1)
                places[block] = np.take_along_axis(where, best, axis=1)
    return places, products


def _centres(vectors: Matrix, cells: int) -> Matrix:
    """A few rounds of k-means, from evenly spaced vectors."""
    centres = vectors[np.linspace(0, len(vectors) - 1, cells).astype(np.intp)]
    for _ in range(_REFINEMENTS if cells > _CELLS_SEARCHED else 0):
        homes = _nearest_centres(vectors, centres, 1)[:, 0]
        for cell in np.unique(homes):
            centres[cell] = vectors[homes == cell].mean(axis=0)
    return centres


def _nearest_centres(vectors: Matrix, centres: Matrix, count: int) -> NDArray[np.intp]:
    """For each vector, the numbers of the `count` centres at the least distance, in no order."""
    count, offsets = min(count, len(centres)), (centres * centres).sum(axis=1) / 2
    nearest = np.zeros((len(vectors), count), np.intp)
    for block in _blocks(np.arange(len(vectors))):
        nearest[block] = np.argpartition(offsets - vectors[block] @ centres.T, count - 1, axis=1)[:, :count]
    return nearest


def _blocks(places: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return [places[start : start + _BLOCK] for start in range(0, len(places), _BLOCK)]
