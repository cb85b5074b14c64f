"""What an embedder's vectors have in common, which is taken away before two are compared."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pi_memory._embedding.base import Embedder, Identity, Vector

PATH = Path(__file__).with_name("baseline.json")
SAMPLE_TEXTS = (
    "Run the linter before you open a pull request.",
    "The cache is cleared when the service restarts.",
    "Answers should be short, with the code first.",
    "Uploads larger than 20 MB are refused by the proxy.",
    "We kept the old parser because the new one drops comments.",
    "Still to do: document the retry settings.",
    "why does this test fail only on my laptop?",
    "add a button that exports the table",
    "rename the helper and update its callers",
    "what is the difference between a list and a tuple",
    "TypeError: cannot read properties of undefined",
    "thanks, that looks right to me",
    "提交之前先在本地跑一遍构建。",
    "订单状态保存在单独的表里，不要直接修改。",
    "这个页面为什么加载这么慢？",
    "帮我把这段代码整理一下",
)
"""For a server's model, the mean of these stands for that of all texts."""


class LocalBaseline(NamedTuple):
    """Two means of the local model's vectors for invented texts. `bench/baseline.py` computes them."""

    centre: Vector
    """The mean of prompts and entries."""
    project_work: Vector
    """Points from the mean prompt that needs no entry, such as a general question, to one that does."""


@cache
def local_baseline() -> LocalBaseline:
    """The means that ship with the package."""
    return LocalBaseline(
        **{name: np.array(v, np.float32) for name, v in json.loads(PATH.read_bytes()).items()}
    )


def known_centre(identity: Identity) -> Vector | None:
    """An embedder's centre, if it can be had without embedding anything."""
    if identity.provider == "local":
        return local_baseline().centre
    return np.zeros(identity.dim, np.float32) if identity.provider == "hash" else None


def measure_centre(embedder: Embedder) -> Vector:
    """An embedder's centre. Blocks, and raises `PiMemoryError` on failure."""
    centre = known_centre(embedder.identity)
    return embedder.embed(SAMPLE_TEXTS).mean(axis=0, dtype=np.float32) if centre is None else centre
