"""Texts and topics as the tracker compares them, and the quick search for a prompt's likely topics."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from pi_memory._embedding.base import Matrix, Vector
from pi_memory._recall.tokens import tokens
from pi_memory._topics.edits import NOTE_CHARS
from pi_memory._topics.gathered import Exchange
from pi_memory._topics.matching import terms_of
from pi_memory._topics.model import MAX_DECISIONS, Topic

_SHORTLIST = 4
_COMMON_IN = 100
"""A term of more topics than this singles none out."""


@dataclass(frozen=True)
class Features:
    text: str
    terms: frozenset[str]
    vector: Vector | None
    """Centred."""


@dataclass(frozen=True)
class Profile:
    topic: Topic
    terms: Counter[str]
    """In how many of its texts each term is."""
    opening: frozenset[str]
    latest: frozenset[str]
    size: int
    rows: Matrix | None
    """Centred vectors, for each exchange its prompt's and then that of the whole."""
    centre: Vector | None
    whole: bool
    """Every exchange has its vectors."""


def centred(vectors: Matrix, mean: Vector) -> Matrix:
    """Less what all texts have in common, and of unit length again."""
    return unit(vectors - mean)


def unit(vectors: Matrix) -> Matrix:
    scaled: Matrix = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
    return scaled


def read(text: str, vector: Vector | None, mean: Vector) -> Features:
    return Features(text, terms_of(text), None if vector is None else centred(vector, mean))


def joined(prompt: str, reply: str) -> str:
    """A reply is embedded with its prompt, since "Done." means nothing alone."""
    return f"{prompt}\n{reply}".strip()


def packed(vectors: Sequence[Vector] | Matrix) -> bytes:
    return np.asarray(vectors, np.float16).tobytes()


def profile(topic: Topic, exchanges: Sequence[Exchange], mean: Vector) -> Profile:
    said = [terms_of(text) for exchange in exchanges for text in (exchange.prompt, exchange.reply)]
    opening = _terms(topic.title, *topic.tags, topic.source.first_seen)
    kept = _terms(topic.progress, topic.outcome, *(d.text for d in topic.decisions[-MAX_DECISIONS:]))
    terms = Counter(term for text in said for term in text)
    terms.update((opening | kept) - terms.keys())
    embedded = [exchange for exchange in exchanges if len(exchange.vectors) == 4 * len(mean)]
    rows = centre = None
    if embedded:
        raw = np.frombuffer(b"".join(exchange.vectors for exchange in embedded), np.float16)
        rows = centred(raw.reshape(-1, len(mean)).astype(np.float32), mean)
        # "ok, do it" says little of a topic, so a text weighs as much as it has to say.
        weights = [min(len(terms_of(text)), 8) + 0.5 for e in embedded for text in (e.prompt, e.reply)]
        centre = unit(np.array(weights, np.float32) @ rows)
        rows = rows.astype(np.float16)
    latest = frozenset[str]().union(*said[-2:])
    return Profile(
        topic, terms, opening, latest, len(exchanges), rows, centre, 0 < len(embedded) == len(exchanges)
    )


def _terms(*texts: str) -> frozenset[str]:
    return frozenset(tokens("\n".join(text[:NOTE_CHARS] for text in texts)))


class Catalogue:
    """The profiles of one project's topics."""

    def __init__(self, dim: int) -> None:
        self.profiles: dict[str, Profile] = {}
        self._holders: dict[str, set[str]] = defaultdict(set)
        self._rows: dict[str, int] = {}
        self._ids: list[str] = []
        self._centres = np.zeros((16, dim), np.float32)
        self._updated = np.zeros(16, np.int64)

    def put(self, new: Profile) -> None:
        id_ = new.topic.id
        self.remove(id_)
        row = self._rows.setdefault(id_, len(self._ids))
        if row == len(self._ids):
            self._ids.append(id_)
        if row == len(self._updated):
            self._centres = np.concatenate([self._centres, np.zeros_like(self._centres)])
            self._updated = np.concatenate([self._updated, np.zeros_like(self._updated)])
        self.profiles[id_] = new
        self._centres[row] = 0 if new.centre is None else new.centre
        self._updated[row] = new.topic.last_updated
        for term in new.terms:
            self._holders[term].add(id_)

    def remove(self, id_: str) -> None:
        if old := self.profiles.pop(id_, None):
            self._centres[self._rows[id_]] = self._updated[self._rows[id_]] = 0
            for term in old.terms:
                self._holders[term].discard(id_)

    @contextmanager
    def without(self, id_: str) -> Iterator[None]:
        hidden = self.profiles.get(id_)
        self.remove(id_)
        try:
            yield
        finally:
            if hidden:
                self.put(hidden)

    def holders(self, term: str) -> int:
        """How many topics have this term."""
        return len(self._holders.get(term, ()))

    def newer_than(self, topic: Topic) -> int:
        return int(np.count_nonzero(self._updated > topic.last_updated))

    def shortlist(self, reading: Features) -> list[str]:
        """The topics nearest in words, then those nearest in meaning."""
        scores: dict[str, float] = defaultdict(float)
        for term in sorted(reading.terms):
            if len(holders := self._holders.get(term, ())) <= _COMMON_IN:
                for id_ in holders:
                    scores[id_] += 1 / len(holders)
        found = sorted(scores, key=lambda id_: (-scores[id_], -self._rows[id_]))[:_SHORTLIST]
        if reading.vector is not None:
            nearness = self._centres[: len(self._ids)] @ reading.vector
            found += [self._ids[row] for row in np.argsort(-nearness)[:_SHORTLIST]]
        return [id_ for id_ in found if id_ in self.profiles]
