"""An entry's vectors as the index stores them, and the scan of their signs that picks a short list.

An entry has one vector for each chunk of its text and one for each cue, in a byte a number. The scan sees
one bit a number of their mean, which is 48 bytes an entry for the local model.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pi_memory._embedding.base import Matrix, Vector

_BLOCK = 128
"""The signs of so many consecutive entries share a row, so that loading them takes few steps."""
_WIDER = 6
_FAR = 30_000
"""More than any number of differing signs."""


class EntryVectors(NamedTuple):
    """An entry's stored vectors: those of its chunks, then those of its cues."""

    chunks: int
    packed: bytes


def unit(vectors: Matrix) -> Matrix:
    """The vectors at length 1; one of all zeros stays so."""
    return np.asarray(vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-12)[..., None], np.float32)


def centred(vectors: Matrix, centre: Vector) -> Matrix:
    """A model's vectors all lean one way. From their centre, unrelated texts have a cosine near 0."""
    return unit(vectors - centre)


def unpack(packed: bytes, dim: int) -> Matrix:
    """Stored vectors, one a row."""
    return unit(np.frombuffer(packed, np.int8).reshape(-1, dim).astype(np.float32))


def store_vectors(database: sqlite3.Connection, entries: Mapping[int, tuple[int, Matrix]]) -> None:
    """Store entries' centred vectors, by their numbers, each with how many of those are its chunks'."""
    signs = {}
    for number, (chunks, vectors) in entries.items():
        scaled = vectors * (127 / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-6))
        packed = np.rint(scaled).astype(np.int8).tobytes()
        database.execute("REPLACE INTO vectors VALUES (?, ?, ?)", (number, chunks, packed))
        database.execute("DELETE FROM pending WHERE number = ?", [number])
        signs[number] = _signs(vectors.sum(axis=0)).tobytes()
    _write_signs(database, signs)


def drop_vectors(database: sqlite3.Connection, numbers: Sequence[int]) -> None:
    """Delete all that the index has of these entries' vectors."""
    for table in ("vectors", "pending"):
        database.executemany(f"DELETE FROM {table} WHERE number = ?", ([number] for number in numbers))
    _write_signs(database, dict.fromkeys(numbers, b""))


def _signs(vector: Vector) -> NDArray[np.uint64]:
    bits = np.zeros(_words(len(vector)) * 64, np.bool_)
    bits[: len(vector)] = vector > 0
    return np.packbits(bits).view(np.uint64)


def _words(dim: int) -> int:
    return -(-dim // 64)


def _write_signs(database: sqlite3.Connection, signs: Mapping[int, bytes]) -> None:
    """Empty bytes clear an entry's place."""
    blocks: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
    for number, bits in signs.items():
        blocks[number // _BLOCK][number % _BLOCK] = bits
    for block, places in blocks.items():
        (old,) = database.execute("SELECT bits FROM signs WHERE block = ?", [block]).fetchone() or [b""]
        if size := len(old) // _BLOCK or max(map(len, places.values())):
            content = bytearray(old or size * _BLOCK)
            for place, bits in places.items():
                content[place * size : (place + 1) * size] = bits or bytes(size)
            database.execute("REPLACE INTO signs SELECT ?, generation, ? FROM meta", (block, content))


class Signs:
    """One index's signs in memory. Call it inside `IndexFile.reading`, whose lock guards it too."""

    def __init__(self, dim: int) -> None:
        self._columns = np.zeros((_words(dim), 0), np.uint64)
        """One row for each 64 signs, and one column for each entry's number."""
        self._absent = np.zeros(0, np.uint16)
        self._generation = -1

    def update(self, database: sqlite3.Connection, generation: int) -> None:
        """Read the blocks that were written since the last call."""
        if generation == self._generation:
            return
        [(blocks,)] = database.execute("SELECT ifnull(max(block), -1) + 1 FROM signs")
        if (more := blocks * _BLOCK - len(self._absent)) > 0:
            self._columns = np.pad(self._columns, ((0, 0), (0, more)))
            self._absent = np.pad(self._absent, (0, more), constant_values=_FAR)
        changed = database.execute("SELECT block, bits FROM signs WHERE generation > ?", [self._generation])
        for block, bits in changed:
            rows = np.frombuffer(bits, np.uint64).reshape(_BLOCK, len(self._columns))
            places = slice(block * _BLOCK, (block + 1) * _BLOCK)
            self._columns[:, places], self._absent[places] = rows.T, ~rows.any(axis=1) * _FAR
        self._generation = generation

    def nearest(self, vector: Vector, count: int) -> list[int]:
        """The numbers of the `count` entries that seem nearest to a centred vector.

        Counting the signs that differ is quickest, and leaves a few hundred. Those are then weighed with the
        vector's own numbers.
        """
        distances = self._absent.copy()
        for column, word in zip(self._columns, _signs(vector), strict=True):
            distances += np.bitwise_count(column ^ word)
        wider = _WIDER * count
        limit = np.partition(distances, wider)[wider] if wider < len(distances) else _FAR
        numbers = np.flatnonzero(distances <= min(int(limit), _FAR - 1))
        if len(numbers) > 2 * wider:  # many are tied
            numbers = numbers[np.argpartition(distances[numbers], wider)[:wider]]
        return self._weigh(vector, numbers, count)

    def nearest_among(self, vector: Vector, numbers: Collection[int], count: int) -> list[int]:
        """Like `nearest`, of these entries only. Those that have no vectors yet are all added."""
        without = {n for n in numbers if n >= len(self._absent) or self._absent[n]}
        others = np.array([number for number in numbers if number not in without], np.intp)
        return [*self._weigh(vector, others, count), *without]

    def _weigh(self, vector: Vector, numbers: NDArray[np.intp], count: int) -> list[int]:
        if len(numbers) > count:
            bits = np.unpackbits(self._columns[:, numbers].T.copy().view(np.uint8), axis=1, count=len(vector))
            numbers = numbers[np.argpartition(np.vecdot(bits.astype(np.float32), vector), -count)[-count:]]
        return list(numbers.tolist())
