"""One prompt's search: gather a short list from each scope's index, and score the entries on it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from pi_memory._embedding.base import Identity, Vector
from pi_memory._entries.model import Entry
from pi_memory._recall.query import Query
from pi_memory._recall.ranking import Contender, Hit
from pi_memory._recall.relevance import (
    Meaning,
    Scorer,
    Words,
    allowance_without_cues,
    least_score_for_allowance,
    meanings,
    relevance_of,
)
from pi_memory._recall.scope_index import Candidate, ScopeIndex, centre_for
from pi_memory._recall.vectors import centred

_BY_WORDS, _BY_SIGNS = 6, 14
"""Beyond the places to fill, so many entries of a scope are picked in each way."""
_LARGE = 20_000
"""A scope of more entries than this gets a list that is three times as long."""
_WORDS_NAMED = 5
_ASKED_FOR = 0.6
"""Added to the score of an entry that the prompt asks for by its kind, as "what are my todos" does."""


class _Scored(NamedTuple):
    score: float
    allowance: float
    home: ScopeIndex
    candidate: Candidate
    words: Words
    meaning: Meaning | None


class Shortlist:
    """The entries that may fit one prompt. All that needs no vector can be done while that is being made."""

    def __init__(self, query: Query, indexes: Sequence[ScopeIndex], places: int) -> None:
        self._query, self._places = query, places
        self._metas = {index: index.meta() for index in indexes}
        self._holders = {index: index.holders(query.terms) for index in indexes}
        holders = sum(map(Counter, self._holders.values()), Counter[str]())
        self._scorer = Scorer(query, holders, sum(meta.entries for meta in self._metas.values()))
        self._found: dict[ScopeIndex, dict[int, tuple[Candidate, Words]]] = {index: {} for index in indexes}
        self._asked_for: set[tuple[ScopeIndex, int]] = set()

    def add_by_words(self) -> None:
        """Add the entries that share the most telling terms with the prompt."""
        for index, holders in self._holders.items():
            self.add(index, index.by_words(self._scorer.weights, holders, self._length(index, _BY_WORDS)))

    def add_by_meaning(self, vector: Vector, identity: Identity) -> None:
        """Add the entries whose signs are most like those of the prompt's raw vector."""
        for index in self._found:
            if (centre := centre_for(identity, self._metas[index])) is not None:
                self.add(index, index.by_signs(centred(vector, centre), self._length(index, _BY_SIGNS)))

    def add_nearest(
        self, index: ScopeIndex, numbers: Collection[int], vector: Vector | None, identity: Identity
    ) -> None:
        """Add these entries of one index or, if they are many, those that seem nearest to the prompt."""
        centre, count = centre_for(identity, self._metas[index]), self._places + _BY_SIGNS
        if len(numbers) > count and vector is not None and centre is not None:
            numbers = index.by_signs_among(centred(vector, centre), numbers, count)
        self.add(index, numbers)

    def add_asked_for(self, entries: Sequence[Entry]) -> None:
        """Add entries that pass whatever their words."""
        for index in self._found:
            self.add(index, numbers := list(index.numbers_of(entries).values()))
            self._asked_for.update((index, number) for number in numbers)

    def add(self, index: ScopeIndex, numbers: Iterable[int]) -> None:
        """Add these entries of one index."""
        found = self._found[index]
        if new := set(numbers) - found.keys():
            found |= {each.number: (each, self._scorer.words(each.terms)) for each in index.candidates(new)}

    def reread(self, index: ScopeIndex) -> None:
        """Read an index's entries on the list again, now that more of them may have vectors."""
        numbers, self._found[index] = self._found[index], {}
        self._metas[index] = index.meta()
        self.add(index, numbers)

    def best(self, vector: Vector | None, identity: Identity, *, in_step: bool) -> list[Contender]:
        """The best entries on the list, best first. One that has no vector yet goes by its words."""
        scored = [each for index in self._found for each in self._score(index, vector, identity)]
        scored.sort(key=lambda each: (each.score, each.candidate.number), reverse=True)
        best, least = scored[: self._places], least_score_for_allowance([each.score for each in scored])
        entries = {
            index: index.entries(numbers, in_step=in_step)
            for index in self._found
            if (numbers := [each.candidate.number for each in best if each.home is index])
        }
        contenders = []
        for score, allowance, index, candidate, words, meaning in best:
            if indexed := entries[index].get(candidate.number):
                if score < least:
                    allowance = min(allowance, 0)
                place, cues = meaning and meaning.deciding_cue, indexed.cues.cues
                telling = sorted(words.terms, key=lambda term: (-self._scorer.weights[term], term))
                hit = Hit(
                    indexed.entry,
                    relevance_of(score + allowance),
                    meaning.cosine if meaning else 0,
                    words.strength,
                    cue=cues[place] if isinstance(place, int) and place < len(cues) else "",
                    words=self._query.spell(telling)[:_WORDS_NAMED],
                )
                # A copy, since a contender is kept for later, and a view would keep the whole list's vectors.
                text_vector = meaning.first_chunk.copy() if meaning else None
                contenders.append(Contender(hit, words.terms, text_vector, indexed.cues.triggers))
        return contenders

    def _score(self, index: ScopeIndex, vector: Vector | None, identity: Identity) -> list[_Scored]:
        found, near, allowance = self._found[index], {}, 0.0
        if found and vector is not None and (centre := centre_for(identity, self._metas[index])) is not None:
            vector = centred(vector, centre)
            embedded = {number: each.vectors for number, (each, _) in found.items() if each.vectors}
            near = dict(zip(embedded, meanings(vector, list(embedded.values())), strict=True))
            allowance = allowance_without_cues(vector, identity)
        return [
            _Scored(
                self._scorer.score(words, meaning := near.get(number), identity)
                + (_ASKED_FOR if (index, number) in self._asked_for else 0),
                allowance if meaning and not meaning.has_cues else 0,
                index,
                candidate,
                words,
                meaning,
            )
            for number, (candidate, words) in found.items()
        ]

    def _length(self, index: ScopeIndex, further: int) -> int:
        return self._places + further * (3 if self._metas[index].entries > _LARGE else 1)
