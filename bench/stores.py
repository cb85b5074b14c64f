"""Build large stores for the speed benchmarks: invented entries with cues, triggers and synthetic vectors.

Embedding a million entries and their cues would take most of a day. So each entry is made of two labelled
ones, and its vectors are their real vectors with noise.
"""

import json
import random
from functools import cache
from pathlib import Path

import numpy as np

from pi_memory._embedding import download
from pi_memory._embedding.local import LocalEmbedder
from pi_memory._entries.cues import CueLine, encode, key_of
from pi_memory._entries.model import Entry
from pi_memory._entries.splicing import render
from pi_memory._recall.index import Index
from pi_memory._recall.vectors import unit
from pi_memory._services import Services
from pi_memory._workspace.settings import load

DEV = json.loads((Path(__file__).parent / "data" / "recall-dev.json").read_text("utf-8"))
_ENTRIES_A_FILE = 145
_NOISE = 0.005
_TRIGGERS = ("src/part{n}/**", "**/file{n}.py", "$make task{n}", "**/*.kind{n}")


def _parents(count):
    """For each entry, the two labelled ones that it is made of."""
    rng = random.Random(0)
    return (rng.sample(DEV["memories"], 2) for _ in range(count))


def _text(number, first, second):
    a, b = first["text"][:300], second["text"][:300]
    return " ".join(f"{a[: len(a) // 2]} {b[len(b) // 2 :]} #{number}".split())


def corpus(count):
    """Distinct texts, each the start of one labelled entry and the end of another."""
    return [_text(number, *pair) for number, pair in enumerate(_parents(count))]


class SyntheticEmbedder:
    """Stands in for the local model while a store is built. It knows only this module's texts."""

    identity, problem, ready = LocalEmbedder.identity, None, True

    def __init__(self, model):
        self._labelled = {text for entry in DEV["memories"] for text in (entry["text"], *entry["cues"])}
        self._real = cache(model.embed)
        self._noise = np.random.default_rng(0).normal(0, _NOISE, (4093, download.DIM)).astype(np.float32)
        self._pairs, self._turn = [], 0

    def expect(self, count):
        """Prepare for the texts of `corpus(count)`."""
        self._pairs = [(self._real(a["text"]), self._real(b["text"])) for a, b in _parents(count)]

    def start(self):
        pass

    def wait(self):
        return True

    def embed(self, texts):
        self._turn += len(texts)
        noise = self._noise.take(range(self._turn, self._turn + len(texts)), axis=0, mode="wrap")
        return unit(np.array([self._without_noise(text) for text in texts]) + noise)

    def _without_noise(self, text):
        if text in self._labelled:
            return self._real(text)
        a, b = self._pairs[int(text.rpartition("#")[2])]
        return (a + b) / 2


def build(product, cwd, count, embedder):
    """Give the project at `cwd` so many entries, as files that arrived whole, and a complete index."""
    scope = product.cli("remember", "The first entry", "--project", cwd=cwd)["project_id"]
    product.cli("forget", product.cli("list", cwd=cwd)[0]["id"], cwd=cwd)
    services = Services(load(product.env, cwd, product.folder))
    _write_files(services.folder.scope(scope), count)
    embedder.expect(count)
    index = Index(services.store, embedder, services.settings, services.jobs)
    services.store.notice_hand_edits()
    assert index.complete([scope]) == count
    index.close()
    services.close()


def _write_files(folder, count):
    lines = []
    with open(folder / "cues.jsonl", "wb") as cues:
        for number, (a, b) in enumerate(_parents(count)):
            minute, millisecond = divmod(number, 60_000)
            timestamp = f"2025-01-01T00:{minute:02}:{millisecond / 1000:06.3f}"
            entry = Entry(
                id=f"{number:012x}", section="Findings", text=_text(number, a, b), timestamp=timestamp
            )
            trigger = _TRIGGERS[number % len(_TRIGGERS)].format(n=number // len(_TRIGGERS) % 25)
            cues.write(encode([CueLine(*key_of(entry), (*a["cues"][:2], *b["cues"][2:]), (trigger,))]))
            lines += render(entry)
            if len(lines) >= _ENTRIES_A_FILE or number == count - 1:
                name = f"auto-2025-01-01-{number // _ENTRIES_A_FILE:06}.md"
                (folder / name).write_text("\n".join(["## Findings", "", *lines, ""]), "utf-8")
                lines = []
