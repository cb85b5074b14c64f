"""Find the entries that a tool call fits, by their triggers or because they name its file or command."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from pi_memory._embedding.base import Identity
from pi_memory._recall.query import Query
from pi_memory._recall.ranking import Contender, Hit
from pi_memory._recall.scope_index import ScopeIndex
from pi_memory._recall.shortlist import Shortlist
from pi_memory._recall.tokens import tokens
from pi_memory._recall.triggers import Action, command_name, names_command

LEADING = 10
"""An entry that is among this many best for the prompt is worth a place that a later call could use."""
_NEWEST = 64
"""Besides the leading ones, only so many entries are weighed for one file name, folder or program."""


class Fitting:
    """One tool call's search. `is_new` tells by its id whether the model lacks an entry."""

    def __init__(self, action: Action, indexes: Sequence[ScopeIndex], is_new: Callable[[str], bool]) -> None:
        self._action, self._is_new = action, is_new
        self._found = {index: self._search(index) for index in indexes}

    def best(
        self, query: Query, leading: Sequence[Contender], count: int, identity: Identity, *, in_step: bool
    ) -> list[Hit]:
        """At most `count` entries, the best for the turn's prompt first, each with its reason.

        A broad trigger such as `**/*.py` fits the first file that is read, and would use up the turn. So
        after the best, an entry that fits only by a wildcard must also be among the prompt's `leading` ones.
        """
        hits = [hit for hit, _ in self._confirmed(leading)]
        if len(hits) >= count or not any(self._found.values()):
            return hits[:count]
        taken = {hit.entry for hit in hits}

        def others(*, wildcards: bool) -> list[tuple[Hit, bool]]:
            fitting = {
                index: numbers
                for index, found in self._found.items()
                if (numbers := [number for number, exact in found.items() if exact or wildcards])
            }
            if not fitting:
                return []
            shortlist = Shortlist(query, list(self._found), count + len(hits))
            for index, numbers in fitting.items():
                shortlist.add_nearest(index, numbers, query.known, identity)
            best = self._confirmed(shortlist.best(query.known, identity, in_step=in_step))
            return [(hit, exact) for hit, exact in best if hit.entry not in taken]

        if len(leading) < LEADING:  # the prompt tells too few entries apart
            return [*hits, *(hit for hit, _ in others(wildcards=True))][:count]
        exact_ones = [hit for hit, exact in others(wildcards=False) if exact]
        first = [] if hits else [hit for hit, exact in others(wildcards=True)[:1] if not exact]
        return [*hits, *first, *exact_ones][:count]

    def _confirmed(self, contenders: Sequence[Contender]) -> list[tuple[Hit, bool]]:
        """Those that are new and do fit, each with whether it fits exactly."""
        new = (each for each in contenders if self._is_new(each.hit.entry.id))
        fits = ((each.hit, self._action.fit(each.hit.entry.full_text, each.triggers)) for each in new)
        return [(replace(hit, reason=fit.reason), fit.exact) for hit, fit in fits if fit]

    def _search(self, index: ScopeIndex) -> dict[int, bool]:
        """The numbers of the new entries that fit, each with whether it does so exactly."""
        action, found = self._action, dict[int, bool]()
        fit_of = cache(lambda pattern: action.fit("", [pattern]))
        for number, id_, pattern in index.by_anchors(action.anchors(), _NEWEST):
            if (fit := fit_of(pattern)) and self._is_new(id_):
                found[number] = fit.exact or found.get(number, False)
        for command in action.commands:
            name = command_name(command)
            for words in {name, name[:1]}:
                for number, entry in index.with_every_term(tokens(" ".join(words)), _NEWEST):
                    if self._is_new(entry.id) and names_command(entry.full_text, command):
                        found[number] = True
        return found
