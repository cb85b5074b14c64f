"""Compare a prompt with topics by their words: the hot path's score, and an index of one project's topics."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from pi_memory._recall.tokens import tokens
from pi_memory._topics.edits import NOTE_CHARS
from pi_memory._topics.model import Topic
from pi_memory._workspace.project import Project

TAG_BONUS = 0.15
PROJECT_BONUS = 0.1
_SHORTLIST = 20
_COMMON_FROM = 200
"""A term that so many topics have does not help to find one."""

Terms = frozenset[str]


def terms_of(text: str) -> Terms:
    """The terms of the start of a text."""
    return frozenset(tokens(text[:NOTE_CHARS]))


def hot_score(terms: Terms, topic: Topic, project: Project | None) -> float:
    """pi-topic-memory's score: Dice against the title or the opening prompt, with bonuses if they overlap."""
    overlap = max(dice(terms, terms_of(text)) for text in (topic.title, topic.source.first_seen))
    if not overlap:
        return 0.0
    return overlap + TAG_BONUS * _tags_in(terms, topic) + (PROJECT_BONUS if topic.is_in(project) else 0)


def dice(ours: Terms, theirs: Terms) -> float:
    """The share of terms in common. One word shared by two sentences is chance, and counts for nothing."""
    shared = len(ours & theirs)
    if shared < (2 if min(len(ours), len(theirs)) >= 3 else 1):
        return 0.0
    return 2 * shared / (len(ours) + len(theirs))


class TopicIndex:
    """Finds one project's topics by the terms of their titles, tags and opening prompts. Not thread-safe."""

    def __init__(self) -> None:
        self.topics: dict[str, Topic] = {}
        """The project's topics and the unplaced ones, less those that were dropped."""
        self._ledger: Mapping[str, Topic] = {}
        self._fields: dict[str, tuple[Terms, Terms]] = {}
        """The terms of each topic's title and tags, and those of its opening prompt."""
        self._having = defaultdict[str, set[str]](set)

    def follow(self, ledger: Mapping[str, Topic], project: Project | None) -> None:
        """Catch up with the ledger. Only topics that have changed are read again."""
        old, self._ledger = self._ledger, ledger
        if ledger is old:
            return
        changed = [topic for id_, topic in ledger.items() if old.get(id_) is not topic]
        for id_ in [id_ for id_ in self.topics if id_ not in ledger]:
            self._remove(id_)
        for topic in changed:
            self._remove(topic.id)
            if topic.status != "dropped" and (topic.is_in(project) or topic.is_unplaced):
                self._add(topic)

    def named(self, name: str, first: Iterable[str]) -> Topic | None:
        """The topic that has most of a name's words. Those in `first` lead, then a title, then the latest."""
        terms, preferred = terms_of(name), set(first)
        shared = Counter(id_ for term in terms for id_ in self._having.get(term, ()))

        def fit(id_: str) -> tuple[int, bool, int, int]:
            in_title = len(terms & self._fields[id_][0])
            return shared[id_], id_ in preferred, in_title, self.topics[id_].last_updated

        best = max((id_ for id_, count in shared.items() if 2 * count > len(terms)), key=fit, default=None)
        return self.topics[best] if best else None

    def alike(self, terms: Terms) -> list[tuple[Topic, float]]:
        """The topics that share two terms or more with these, the best first, each with its score.

        The score is the cosine of the terms, rare ones counting most, plus a bonus for each tag among them.
        """
        weights = Counter[str]()
        for term in terms:
            if len(having := self._having.get(term, ())) < _COMMON_FROM:
                for id_ in having:
                    weights[id_] += round(1000 / len(having))
        shortlist = heapq.nlargest(_SHORTLIST, weights, key=lambda id_: (weights[id_], id_))
        scored = [(self.topics[id_], self._cosine(terms, id_)) for id_ in shortlist]
        with_tags = [(topic, score + TAG_BONUS * _tags_in(terms, topic)) for topic, score in scored if score]
        return sorted(with_tags, key=lambda pair: (-pair[1], -pair[0].last_updated))

    def _cosine(self, terms: Terms, id_: str) -> float:
        fields = [field for field in self._fields[id_] if len(terms & field) > 1]
        own = self._weight(terms)
        return max((self._weight(terms & f) / math.sqrt(own * self._weight(f)) for f in fields), default=0.0)

    def _weight(self, terms: Terms) -> float:
        total = len(self.topics) + 1
        return sum(math.log(1 + total / (len(self._having.get(term, ())) or 1)) ** 2 for term in terms)

    def _add(self, topic: Topic) -> None:
        fields = terms_of(" ".join([topic.title, *topic.tags])), terms_of(topic.source.first_seen)
        self.topics[topic.id], self._fields[topic.id] = topic, fields
        for term in fields[0] | fields[1]:
            self._having[term].add(topic.id)

    def _remove(self, id_: str) -> None:
        if self.topics.pop(id_, None):
            title, opening = self._fields.pop(id_)
            for term in title | opening:
                self._having[term].discard(id_)
                if not self._having[term]:
                    del self._having[term]


def _tags_in(terms: Terms, topic: Topic) -> int:
    return sum(bool(words := terms_of(tag)) and words <= terms for tag in topic.tags)
