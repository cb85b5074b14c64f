"""The interface that every embedder implements, and the types of its vectors."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float32]
"""Of unit length, or all zeros for a text with nothing to go by."""
Matrix: TypeAlias = Vector
"""One vector a row."""


class Identity(NamedTuple):
    """Which model made a vector. Only vectors of the same identity can be compared."""

    provider: str
    model: str
    dim: int
    """0 while it is unknown."""


class Embedder(Protocol):
    """Turns texts into vectors. Safe to use from several threads.

    A prompt (`submit`) is served apart from stored texts (`embed`), so that it never waits for a reindex.
    """

    @property
    def identity(self) -> Identity:
        """The provider, model and size of its vectors."""

    @property
    def problem(self) -> str | None:
        """Why it does not work now, with the cure; None when nothing has failed."""

    @property
    def ready(self) -> bool:
        """Whether it is loaded and can take a prompt now."""

    def start(self) -> None:
        """Begin loading. Never blocks, and may be called before every use."""

    def wait(self) -> bool:
        """Start, and block until it is ready (True) or has failed (False)."""

    def submit(self, text: str) -> Future[Vector]:
        """Embed a prompt without blocking. If not ready, the future fails at once with PiMemoryError."""

    def embed(self, texts: Sequence[str]) -> Matrix:
        """Embed stored texts, one row each. Blocks, and raises PiMemoryError on failure."""

    def close(self) -> None:
        """Release its process or connections. It cannot be started again."""
