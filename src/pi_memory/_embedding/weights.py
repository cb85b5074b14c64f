"""Read the model's bfloat16 tensors from its safetensors file, a few rows at a time."""

import json
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pi_memory._embedding.base import Matrix


class WeightsFile:
    """The model's safetensors file, from which tensors are read as float32.

    It is read, not memory-mapped: a mapped token table would grow to 138 MB of resident memory.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "model.safetensors"
        with self._path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            self._header = json.loads(file.read(min(size, 2**20)))
        self._start = 8 + size

    def tensor(self, name: str) -> Matrix:
        """The whole tensor `name`."""
        shape = self._header[name]["shape"]
        return self._read(name, [0], math.prod(shape)).reshape(shape)

    def rows(self, name: str, numbers: Iterable[int]) -> Matrix:
        """The given rows of the matrix `name`."""
        return self._read(name, numbers, self._header[name]["shape"][1])

    def _read(self, name: str, numbers: Iterable[int], width: int) -> Matrix:
        parts = []
        with self._path.open("rb", buffering=0) as file:
            for number in numbers:
                file.seek(self._start + self._header[name]["data_offsets"][0] + 2 * width * number)
                parts.append(file.read(2 * width))
        halves = np.frombuffer(b"".join(parts), "<u2").reshape(len(parts), width)
        return (halves.astype(np.uint32) << 16).view(np.float32)
