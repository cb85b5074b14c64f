"""The `hash` embedder: words, their letter triples and CJK pairs, hashed into a vector. It needs no model."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

import numpy as np

from pi_memory._embedding.base import Identity, Matrix, Vector

_DEFAULT_DIM, _MAX_DIM = 768, 8192
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUNS = re.compile(rf"([{_CJK}]+)|([^\W_{_CJK}]+)")


class HashEmbedder:
    """An `Embedder` by which texts are near when they share words. It is always ready."""

    problem = None
    ready = True

    def __init__(self, dim: int = 0) -> None:
        self.identity = Identity("hash", "words-v1", min(dim or _DEFAULT_DIM, _MAX_DIM))

    def start(self) -> None:
        """There is nothing to load."""

    def wait(self) -> bool:
        return True

    def submit(self, text: str) -> Future[Vector]:
        future: Future[Vector] = Future()
        future.set_result(self.embed([text])[0])
        return future

    def embed(self, texts: Sequence[str]) -> Matrix:
        matrix = np.zeros((len(texts), self.identity.dim), np.float32)
        for row, text in zip(matrix, texts, strict=True):
            for feature, count in Counter(_features(text)).items():
                code = zlib.crc32(feature.encode())
                row[(code >> 1) % len(row)] += math.sqrt(count) * (1 if code & 1 else -1)
            row /= np.linalg.norm(row) or 1
        return matrix

    def close(self) -> None:
        """There is nothing to release."""


def _features(text: str) -> Iterator[str]:
    for cjk, word in _RUNS.findall(text.casefold()):
        if cjk:
            yield from (cjk[i : i + 2] for i in range(max(len(cjk) - 1, 1)))
        else:
            yield f"<{word}>"
            # Triples let forms of one word meet, and make long words outweigh "the" and "of".
            yield from (word[i : i + 3] for i in range(len(word) - 2) if len(word) > 3)
