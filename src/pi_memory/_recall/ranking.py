"""From scored chunks to the entries that a prompt gets: the threshold, variety, and top-k."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pi_memory._entries.model import Entry
from pi_memory._recall.tokens import tokens

BELOW_THRESHOLD, PAST_TOP_K, TOO_ALIKE = "below the threshold", "past top-k", "too like another hit"
MISSES = 5
_VARIED = 20
"""Later places go by relevance alone."""
_ALIKE = 0.7
"""Entries that share less of their terms do not count against each other."""


@dataclass(frozen=True)
class Hit:
    entry: Entry
    relevance: float
    semantic: float
    """Cosine of prompt and entry; 0 where either has no vector."""
    lexical: float
    """BM25, squeezed into 0 to 1."""
    reason: str = ""
    """What kept it out, if anything did."""


@dataclass(frozen=True)
class Ranking:
    hits: tuple[Hit, ...] = ()
    misses: tuple[Hit, ...] = ()
    semantic: bool = False
    """Vectors took part."""
    cached: bool = False

    def merged_with(self, other: "Ranking", top_k: int) -> "Ranking":
        """This ranking, with the best `top_k` of its own hits and another's."""
        best: dict[Entry, Hit] = {}
        for hit in sorted((*self.hits, *other.hits), key=lambda hit: -hit.relevance):
            best.setdefault(hit.entry, hit)
        misses = tuple(miss for miss in self.misses if miss.entry not in best)
        return replace(self, hits=tuple(best.values())[:top_k], misses=misses)


class Limits(NamedTuple):
    top_k: int
    threshold: float
    mmr_lambda: float
    least_lexical: float = 0


def choose(candidates: Sequence[Hit], limits: Limits, semantic: bool) -> Ranking:
    """`candidates` are distinct entries, the most relevant first."""
    passed = [
        hit for hit in candidates if hit.relevance >= limits.threshold and hit.lexical >= limits.least_lexical
    ]
    hits = _varied(passed, limits)
    taken, misses = set(map(id, hits)), list[Hit]()
    places = {id(hit): place for place, hit in enumerate(passed)}
    for hit in candidates:
        if id(hit) not in taken and len(misses) < MISSES and hit.relevance >= 0.01:
            place = places.get(id(hit))
            reason = BELOW_THRESHOLD if place is None else TOO_ALIKE if place < len(hits) else PAST_TOP_K
            misses.append(replace(hit, reason=reason))
    return Ranking(tuple(hits), tuple(misses), semantic)


def overlap(a: frozenset[str], b: frozenset[str]) -> float:
    return 2 * len(a & b) / (len(a) + len(b) or 1)


def _varied(passed: list[Hit], limits: Limits) -> list[Hit]:
    """Maximal marginal relevance."""
    head = passed[: min(limits.top_k + MISSES, _VARIED)]
    terms = [frozenset(tokens(hit.entry.text[:600])) for hit in head] if len(head) > 2 else []
    if not terms:
        return passed[: limits.top_k]
    likeness = dict.fromkeys(range(len(head)), 0.0)
    weight, top = limits.mmr_lambda, head[0].relevance or 1
    chosen: list[Hit] = []
    while likeness and len(chosen) < limits.top_k:
        pick = max(likeness, key=lambda i: weight * head[i].relevance / top - (1 - weight) * likeness[i])
        del likeness[pick]
        chosen.append(head[pick])
        for i, worst in likeness.items():
            likeness[i] = max(worst, (overlap(terms[i], terms[pick]) - _ALIKE) / (1 - _ALIKE))
    return chosen + passed[len(head) : limits.top_k]
