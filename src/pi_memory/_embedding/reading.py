"""What one pass over a text gives: its vector and, from the local model, a sketch of each token."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from pi_memory._embedding.base import Embedder, Vector

A = TypeVar("A")
B = TypeVar("B")
SKETCH = np.dtype([("id", "<u4"), ("signs", "<u8", 6)])
"""A token's place in the vocabulary, and the signs of the 384 numbers that stand for it in its sentence."""


class Reading(NamedTuple):
    """A text's vector, and its tokens as SKETCH records if the embedder gives them."""

    vector: Vector
    sketches: bytes = b""

    def pack(self) -> bytes:
        """The reading as bytes, for a pipe or the index."""
        return self.vector.astype("<f4").tobytes() + self.sketches

    @classmethod
    def unpack(cls, data: bytes, dim: int) -> "Reading":
        """The reverse of `pack`, for a vector of `dim` numbers."""
        return cls(np.frombuffer(data, "<f4", dim), data[4 * dim :])


@runtime_checkable
class Sketcher(Protocol):
    """An embedder that also gives a sketch of each token."""

    def read_prompt(self, text: str) -> Future[Reading]:
        """Like `Embedder.submit`, with the sketches."""

    def read_backlog(self, texts: Sequence[str]) -> list[Reading]:
        """Like `Embedder.embed`, with the sketches."""


def read_prompt(embedder: Embedder, text: str) -> Future[Reading]:
    """Read a prompt with any embedder, without blocking."""
    if isinstance(embedder, Sketcher):
        return embedder.read_prompt(text)
    return map_future(embedder.submit(text), Reading)


def read_backlog(embedder: Embedder, texts: Sequence[str]) -> list[Reading]:
    """Read stored texts with any embedder. Blocks, and raises PiMemoryError on failure."""
    if isinstance(embedder, Sketcher):
        return embedder.read_backlog(texts)
    return [Reading(vector) for vector in embedder.embed(texts)]


def map_future(source: Future[A], convert: Callable[[A], B]) -> Future[B]:
    """A future for `convert` of the result of `source`. It fails if either does."""
    target: Future[B] = Future()
    target.set_running_or_notify_cancel()

    def pass_on(done: Future[A]) -> None:
        try:
            target.set_result(convert(done.result()))
        except Exception as error:
            target.set_exception(error)

    source.add_done_callback(pass_on)
    return target
