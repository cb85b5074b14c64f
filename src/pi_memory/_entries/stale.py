"""The marks that the last check against a repository left on entries. They stay on this machine.

The store's own entries never carry one. Whatever shows entries to a model or the user asks for them here.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache

import msgspec
from msgspec.structs import replace

from pi_memory._entries.cues import wording_digest
from pi_memory._entries.model import Entry
from pi_memory._errors import PiMemoryError
from pi_memory._workspace.state import State

_SCOPES_KEPT = 10_000


class _StaleMark(msgspec.Struct, frozen=True, array_like=True):
    wording: str
    """The digest of the entry's text, so that an edit voids the mark."""
    reason: str
    dismissed: bool = False
    """The user has said that the entry holds all the same."""


class StaleMarks:
    """Why entries may be outdated, by scope and id."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._by_scope = state.records("stale", dict[str, _StaleMark], keep=_SCOPES_KEPT)

    def marker(self) -> Callable[[Entry], Entry]:
        """A function that gives an entry with its `stale` filled in. Use it for one request."""
        marks_in = cache(self._marks_in)

        def marked(entry: Entry) -> Entry:
            mark = marks_in(entry.project_id).get(entry.id) if entry.project_id else None
            holds = mark and not (mark.dismissed or entry.done) and mark.wording == wording_digest(entry)
            return replace(entry, stale=mark.reason) if mark and holds else entry

        return marked

    def marked(self, entries: Iterable[Entry]) -> list[Entry]:
        """These entries, each with its `stale` filled in."""
        return list(map(self.marker(), entries))

    def ids(self, scopes: Iterable[str]) -> list[str]:
        """The ids that have a mark in these scopes. It may be void by now."""
        return [id_ for scope in scopes for id_ in self._marks_in(scope)]

    def record(self, scopes: Iterable[str], reasons: Mapping[Entry, str]) -> None:
        """Replace the marks of these scopes. One that was dismissed stays so while its reason is the same."""
        with self._state.transaction():
            for scope in scopes:
                old, new = self._marks_in(scope), {}
                for entry in (entry for entry in reasons if entry.project_id == scope):
                    dismissed = _StaleMark(wording_digest(entry), reasons[entry], dismissed=True)
                    new[entry.id] = replace(dismissed, dismissed=old.get(entry.id) == dismissed)
                if new != old:
                    self._by_scope.put(scope, new)

    def dismiss(self, entry: Entry, *, dismissed: bool = True) -> None:
        """Take the mark off an entry, until it has another reason. With `dismissed` False, put it back."""
        with self._state.transaction():
            marks = self._marks_in(entry.project_id)
            if mark := marks.get(entry.id):
                self._by_scope.put(entry.project_id, marks | {entry.id: replace(mark, dismissed=dismissed)})

    def erase(self, ids: Collection[str]) -> None:
        """For a purge, since a reason repeats a path from its entry."""
        with self._state.transaction():
            for scope, marks in self._by_scope.all().items():
                if marks.keys() & ids:
                    self._by_scope.put(scope, {id_: mark for id_, mark in marks.items() if id_ not in ids})

    def _marks_in(self, scope: str) -> dict[str, _StaleMark]:
        with suppress(PiMemoryError, OSError):  # entries must stay readable on a full or read-only disk
            return self._by_scope.get(scope) or {}
        return {}
