"""From scored entries to those that a prompt gets: the threshold, one place for one fact, and top-k."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pi_memory._entries.model import Entry
from pi_memory._recall.tokens import is_cjk, tokens

if TYPE_CHECKING:
    from pi_memory._embedding.base import Vector

BELOW_THRESHOLD, PAST_TOP_K, TOO_ALIKE = "below the threshold", "past top-k", "too like another hit"
MISSES = 5
_COMPARED = 20
"""An entry is compared with at most so many of those before it."""
_COMPARED_CHARS = 600
_MOST_NEW_WORDS = 3
_GIVES_WAY = 0.2
"""An entry that is up to this much less alike than a rewording must be only gives way to other facts."""
_NUMBER = re.compile(r"\d+")
_NEGATION = re.compile(r"\b(?:not|no|never|cannot|without)\b|n['’]t\b|[不没别禁无]", re.IGNORECASE)


@dataclass(frozen=True)
class Hit:
    """An entry that was weighed for a prompt, and what spoke for it."""

    entry: Entry
    relevance: float
    semantic: float
    """The nearness in meaning; 0 where either has no vector."""
    lexical: float
    """The strength of the words that they share, from 0 to 1."""
    reason: str = ""
    """What kept it out, or what it went in for if not the prompt."""
    cue: str = ""
    """The cue that is nearest to the prompt, if it is nearer than the entry's text."""
    words: tuple[str, ...] = ()
    """The prompt's words that the entry or its cues have too, the most telling first."""


@dataclass(frozen=True)
class Ranking:
    """The entries that a prompt gets, best first, and a few that it nearly got."""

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
    """How many entries a prompt may get, and which."""

    top_k: int
    threshold: float
    rewording: float
    """Entries that are at least this alike may be rewordings of one fact. With 1, none are."""


@dataclass
class Contender:
    """A hit, with what is needed to tell whether it only rewords another."""

    hit: Hit
    matched: frozenset[str]
    """The prompt's terms that it has."""
    vector: "Vector | None"
    triggers: Sequence[str]

    @cached_property
    def terms(self) -> frozenset[str]:
        """Those of its text, without its cues."""
        return frozenset(tokens(self.hit.entry.full_text[:_COMPARED_CHARS]))

    @cached_property
    def numbers(self) -> frozenset[str]:
        """Two facts that read alike often differ only in one of these."""
        return frozenset(_NUMBER.findall(self.hit.entry.full_text))

    def likeness(self, earlier: "Contender") -> float:
        """How alike the two are in meaning or in words, if this one adds little to the other; else 0.

        Similarity alone cannot tell a rewording from a sibling fact. So it must bring no other number, no
        further word of the prompt, and few words at all.
        """
        near = 0 if self.vector is None or earlier.vector is None else float(self.vector @ earlier.vector)
        if not self.numbers <= earlier.numbers or (new := self.terms - earlier.terms) & self.matched:
            return 0
        if sum(0.5 if is_cjk(term) else 1 for term in new) > _MOST_NEW_WORDS:
            return 0
        return max(near, overlap(self.terms, earlier.terms))

    def may_correct(self, earlier: "Contender") -> bool:
        """Whether the two differ by a "not" or by one swapped word, so that the model should see both."""
        swaps_one_word = len(self.terms - earlier.terms) == len(earlier.terms - self.terms) == 1
        negated = {bool(_NEGATION.search(each.hit.entry.full_text)) for each in (self, earlier)}
        return swaps_one_word or len(negated) > 1


def choose(contenders: Sequence[Contender], limits: Limits, semantic: bool) -> Ranking:
    """`contenders` are distinct entries, the best first."""
    taken: list[Contender] = []
    behind: list[Contender] = []
    reasons: dict[int, str] = {}
    for each in contenders:
        if each.hit.relevance < limits.threshold:
            reasons[id(each)] = BELOW_THRESHOLD
        elif len(taken) >= limits.top_k:
            reasons[id(each)] = PAST_TOP_K
        elif alike := _alike(each, taken[:_COMPARED], limits.rewording):
            reasons[id(each)] = TOO_ALIKE
            is_rewording = any(n >= limits.rewording and not each.may_correct(other) for other, n in alike)
            if not (is_rewording and limits.threshold):  # a search shows rewordings too
                behind.append(each)
        else:
            taken.append(each)
    hits = [*taken, *behind][: limits.top_k]
    chosen = set(map(id, hits))
    missed = [each for each in contenders if id(each) not in chosen and each.hit.relevance >= 0.01]
    misses = (replace(each.hit, reason=reasons[id(each)]) for each in missed[:MISSES])
    return Ranking(tuple(each.hit for each in hits), tuple(misses), semantic)


def overlap(a: frozenset[str], b: frozenset[str]) -> float:
    """The share of their terms that two texts have in common."""
    return 2 * len(a & b) / (len(a) + len(b) or 1)


def _alike(each: Contender, earlier: Sequence[Contender], rewording: float) -> list[tuple[Contender, float]]:
    pairs = ((other, each.likeness(other)) for other in earlier if rewording < 1)
    return [(other, likeness) for other, likeness in pairs if likeness > max(rewording - _GIVES_WAY, 0)]
