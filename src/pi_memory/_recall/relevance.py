"""The ranker: how well an entry fits a prompt, from its meaning, its cues and its words.

    score = meaning + words / 2 - length

An entry is recalled when the tanh of its score reaches the threshold. See docs/contributing/ranking.md.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pi_memory._embedding.base import Identity, Vector
from pi_memory._recall.baseline import local_baseline
from pi_memory._recall.query import Query
from pi_memory._recall.tokens import is_cjk
from pi_memory._recall.vectors import EntryVectors, unpack

_WORDS_WEIGHT = 0.5
_TELLING_TERMS = 3.75
"""So many rare terms shared with a prompt of the usual length make the words three quarters sure."""
_USUAL_BYTES, _PER_DOUBLING = 32, 0.06
"""A longer prompt is nearer to every entry, so each doubling of its length costs this much."""
_WITHOUT_CUES, _PROJECT_WORK, _MOST_ALLOWED = 0.22, 0.8, 0.25
"""Without cues an entry is less near to the prompts that need it: see `allowance_without_cues`."""
_NEAR_THE_BEST, _CROWD, _LEAD = 0.15, 10, 0.03
_WITHOUT_CUES_OTHER_MODEL = 0.1
_WORDS_ALONE, _SHARE_WEIGHT = 1.8, 0.3
"""Without vectors the words count this much more, and so does their share of the prompt."""
_OUTSIDE_GIST, _CJK_PAIR = 0.3, 0.7
"""Weights of a term that only the bulk of a long paste has, and of a pair that may straddle two words."""
_ERROR_NAME = 3.0
"""The weight of an error's name in a failed command's output, where it says more than the other words."""
_LEAST_ENTRIES = 50
"""A smaller store tells nothing of which terms are rare, and counts as one of this size."""
_LONG_ENTRY_TERMS = 100
"""An entry with more terms than this shares some with a prompt by chance."""


class Words(NamedTuple):
    """What an entry's terms share with a prompt."""

    strength: float
    """From 0 to 1."""
    share: float
    """How much of the prompt's weight it has."""
    terms: frozenset[str]


class Meaning(NamedTuple):
    """How near an entry's vectors are to a prompt's."""

    cosine: float
    """To its text. With cues, the mean of three: to its text, to its nearest cue and to its mean cue."""
    has_cues: bool
    deciding_cue: int | None
    """The place of its nearest cue, if that is nearer than its text."""
    first_chunk: Vector


class Scorer:
    """Scores entries for one prompt. `holders` says how many of the `entries` in view have each term."""

    def __init__(self, query: Query, holders: Mapping[str, int], entries: int) -> None:
        size = max(entries, _LEAST_ENTRIES)
        self.weights = {
            term: _rarity(count, size) / _rarity(1, size) * _kind_weight(term, query)
            for term, count in holders.items()
        }
        """Of the prompt's terms that some entry has: 1 for a word that only one has."""
        self._possible = sum(self.weights.get(term) or _kind_weight(term, query) for term in query.terms)
        self._length = max(len(query.gist.encode()) / _USUAL_BYTES, 0.5)

    def words(self, terms: str) -> Words:
        """The match of an entry's terms, which stand between spaces."""
        if not (shared := frozenset(self.weights.keys() & (own := terms.split()))):
            return Words(0, 0, shared)
        weight = (
            math.fsum(map(self.weights.__getitem__, shared)) / max(len(own) / _LONG_ENTRY_TERMS, 1) ** 0.5
        )
        return Words(math.tanh(weight / _TELLING_TERMS / self._length**0.25), weight / self._possible, shared)

    def score(self, words: Words, meaning: Meaning | None, identity: Identity) -> float:
        """What entries are ordered by."""
        alone = _WORDS_ALONE * (_WORDS_WEIGHT * words.strength + _SHARE_WEIGHT * words.share)
        if meaning is None:
            return alone
        both = meaning.cosine + _WORDS_WEIGHT * words.strength - _PER_DOUBLING * math.log2(self._length)
        # Another model is not known to be any good, so words alone may always speak for an entry.
        return both if identity.provider == "local" or not words.terms else max(both, alone)


def allowance_without_cues(vector: Vector, identity: Identity) -> float:
    """What is added to the score of an entry without cues before it meets the threshold.

    Cues say which prompts need an entry. Without them, it counts whether the prompt's centred `vector` sounds
    like work on a project or like a general question. It changes no entry's place in the order.
    """
    if identity.provider != "local":
        return _WITHOUT_CUES_OTHER_MODEL
    return min(_WITHOUT_CUES + _PROJECT_WORK * float(vector @ local_baseline().project_work), _MOST_ALLOWED)


def least_score_for_allowance(scores: Sequence[float]) -> float:
    """Given all scores, best first: only entries near the best get an allowance, and none in a crowd."""
    if not scores or (len(scores) >= _CROWD and scores[0] - scores[_CROWD - 1] < _LEAD):
        return math.inf
    return scores[0] - _NEAR_THE_BEST


def relevance_of(score: float) -> float:
    """A score on the scale of the threshold, from 0 to 1."""
    return math.tanh(max(score, 0))


def meanings(vector: Vector, entries: Sequence[EntryVectors]) -> list[Meaning]:
    """Each entry's nearness to a centred vector. A long entry goes by its nearest chunk."""
    if not entries:
        return []
    rows = unpack(b"".join(entry.packed for entry in entries), dim := len(vector))
    cosines, found, end = np.vecdot(rows, vector).tolist(), [], 0
    for chunks, packed in entries:
        start, first_cue, end = end, end + chunks, end + len(packed) // dim
        text, cues = max(cosines[start:first_cue]), cosines[first_cue:end]
        if not cues:
            found.append(Meaning(text, False, None, rows[start]))
            continue
        total, nearest = np.add.reduce(rows[first_cue:end]), max(cues)
        mean = sum(cues) / math.sqrt(total.dot(total) + 1e-12)
        deciding = cues.index(nearest) if nearest > text else None
        found.append(Meaning((text + nearest + mean) / 3, True, deciding, rows[start]))
    return found


def _kind_weight(term: str, query: Query) -> float:
    if query.is_failure and term in query.error_names:
        return _ERROR_NAME
    return (1.0 if term in query.gist_terms else _OUTSIDE_GIST) * (_CJK_PAIR if is_cjk(term) else 1.0)


def _rarity(holders: int, size: int) -> float:
    return math.log(1 + (max(size - holders, 0) + 0.5) / (holders + 0.5))
