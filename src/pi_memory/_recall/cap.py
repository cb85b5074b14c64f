"""The cap: the bounded digest of entries that a session starts with."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from pi_memory._entries.model import Entry, Section
from pi_memory._entries.store import Store
from pi_memory._recall import render
from pi_memory._workspace.folder import is_team

_PRIORITY = {"Preferences": 3, "Conventions": 2, "Todos": 1, "Findings": 0}
_LEFT_OUT = "({:,} more left out; memory_search finds them.)"
_FENCE_CHARS = len("<private_memory>\n\n</private_memory>")
_LONG_CHARS = 600
_MOST_SKIPPED = 50


class _Group(NamedTuple):
    """Entries that share a part of the cap."""

    share: float
    """The part of the cap that no other group can take from them."""
    kinds: tuple[tuple[Section, bool], ...]
    """In their order: each a section, and whether the entries are the user's own."""


_GROUPS = (
    _Group(0.30, (("Preferences", True), ("Preferences", False))),
    _Group(0.45, (("Conventions", True), ("Conventions", False))),
    _Group(0.25, (("Todos", True), ("Findings", True))),
    _Group(0.00, (("Todos", False), ("Findings", False))),
)
"""Room that one leaves goes to the others, in this order. Rules have most, since recall misses them most."""


class Cap(msgspec.Struct, frozen=True):
    """A rendered cap, and which entries it holds."""

    text: str = ""
    """Without a fence: Pi wraps a section of the system prompt in its name."""
    seen: dict[str, str] = {}
    """The digest of each entry in it, by id."""
    missed: bool = False
    """It may lack entries: the sidecar was late, or a file could not be read."""
    scope: str | None = None
    """The project that it was made for."""

    @property
    def fenced(self) -> str:
        """The text as a model gets it."""
        return f"<private_memory>\n{self.text}\n</private_memory>" if self.text else ""


class Caps:
    """Takes entries from the store in the cap's order, so that a cap costs its own size, not the store's."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def render(self, scopes: Sequence[str], chars: int) -> Cap:
        """The cap of these scopes, of at most `chars` characters with its fence and its entries' contexts."""
        total = sum(self._store.count_open(scope).total() for scope in scopes)
        room = chars - _FENCE_CHARS - len(render.NOTICE) - len(_LEFT_OUT.format(total)) - 3
        room -= len(render.TEAM_NOTICE) + 1 if any(map(is_team, scopes)) else 0
        if room < 0 or not total:
            return Cap()
        # One long entry must not crowd out dozens; recall brings it when it matters.
        filling = _Filling(room, longest=max(chars // 4, _LONG_CHARS))
        waiting = [filling.take(self._entries(scopes, group), int(room * group.share)) for group in _GROUPS]
        for entries in waiting:
            filling.take(entries, room)
        taken = sorted(filling.taken, key=lambda e: (e.protected, _PRIORITY[e.section]), reverse=True)
        lines = [render.NOTICE, "", *render.lines(taken)]
        if total > len(taken):
            lines.append(_LEFT_OUT.format(total - len(taken)))
        return Cap("\n".join(lines), {entry.id: render.digest(entry) for entry in taken})

    def _entries(self, scopes: Sequence[str], group: _Group) -> Iterator[Entry]:
        mark_if_stale = self._store.stale.marker()
        for section, own in group.kinds:
            runs = [self._store.newest_first(scope, section, own=own) for scope in dict.fromkeys(scopes)]
            yield from map(mark_if_stale, heapq.merge(*runs, key=lambda entry: entry.timestamp, reverse=True))


class _Filling:
    """A cap while it is filled: the entries that it has taken, and the room that is left."""

    def __init__(self, room: int, longest: int) -> None:
        self.taken: list[Entry] = []
        self._room, self._longest = room, longest
        self._contexts = {""}

    def take(self, entries: Iterator[Entry], chars: int) -> Iterator[Entry]:
        """Take entries in their order, up to `chars` characters. Returns those that were not taken."""
        allowed, too_long = min(chars, self._room), list[Entry]()
        for entry in entries:
            size = len(render.line(entry)) + 1
            heading = 0 if entry.context in self._contexts else len(render.context_line(entry.context)) + 1
            if size + heading <= allowed and size <= self._longest:
                self.taken.append(entry)
                self._contexts.add(entry.context)
                allowed -= size + heading
                self._room -= size + heading
                continue
            too_long.append(entry)
            if size + heading <= _LONG_CHARS or len(too_long) > _MOST_SKIPPED:
                break
        return itertools.chain(too_long, entries)
