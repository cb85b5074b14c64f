"""The cap: the bounded digest of entries that a session starts with."""

import heapq
from collections.abc import Iterable

import msgspec

from pi_memory._entries.model import Entry
from pi_memory._entries.store import Store
from pi_memory._recall import render

_PRIORITY = {"Preferences": 3, "Conventions": 2, "Todos": 1, "Findings": 0}
_LEFT_OUT = "({:,} more left out; memory_search finds them.)"
_FENCE_CHARS = len("<private_memory>\n\n</private_memory>")
_LONG_CHARS = 600
_MOST_SKIPPED = 50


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


def _rank(entry: Entry) -> tuple[bool, int, str]:
    return entry.user, _PRIORITY[entry.section], entry.timestamp


class Caps:
    """Takes entries from the store in the cap's order, so that a cap costs its own size, not the store's."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def render(self, scopes: Iterable[str], chars: int) -> Cap:
        """The cap of these scopes, of at most `chars` characters with its fence and its entries' contexts."""
        counts = {scope: self._store.count_open(scope) for scope in scopes}
        runs = [
            self._store.newest_first(scope, section, user=user)
            for scope, sections in counts.items()
            for section in sections
            for user in (True, False)
        ]
        total = sum(sections.total() for sections in counts.values())
        room = chars - _FENCE_CHARS - len(render.NOTICE) - len(_LEFT_OUT.format(total)) - 3
        taken: list[Entry] = []
        contexts = {""}
        for number, entry in enumerate(
            map(self._store.stale.marker(), heapq.merge(*runs, key=_rank, reverse=True))
        ):
            size = len(render.line(entry)) + 1
            heading = 0 if entry.context in contexts else len(render.context_line(entry.context)) + 1
            # One long entry must not crowd out dozens; recall brings it when it matters.
            if size + heading <= room and size <= max(chars // 4, _LONG_CHARS):
                taken.append(entry)
                contexts.add(entry.context)
                room -= size + heading
            elif size + heading <= _LONG_CHARS or number - len(taken) >= _MOST_SKIPPED:
                break
        if room < 0 or not total:
            return Cap()
        lines = [render.NOTICE, "", *render.lines(taken)]
        if total > len(taken):
            lines.append(_LEFT_OUT.format(total - len(taken)))
        return Cap("\n".join(lines), {entry.id: render.digest(entry) for entry in taken})
