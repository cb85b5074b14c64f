"""Recognise a purged entry that is back in the Markdown, as after an editor saved an old copy of a file."""

import re
from collections import defaultdict

from pi_memory._entries.history import Change, History, is_tombstone_of, scope_of, versions
from pi_memory._safety.secrets import mask

LINE_ID = re.compile(r".+\.md:\d+")
"""The original named some entries for their file and line, so unrelated ones may share such an id."""


class Purges:
    """The purges that history holds at the moment when this is made."""

    def __init__(self, history: History) -> None:
        self._history = history
        purges = [change for change in history.purges() if change.kind == "entry"]
        self.ids = {purge.id for purge in purges if not LINE_ID.fullmatch(purge.id)}
        """An entry that has one of these ids is a purged one, whatever it says now."""
        self._by_scope: defaultdict[str, list[Change]] = defaultdict(list)
        for purge in purges:
            self._by_scope[scope_of(purge)].append(purge)

    def covers(self, entry_id: str, scope: str, text: str, *, by_text: bool = False) -> bool:
        """Whether an entry is a purged one.

        With `by_text`, so is one of another id that says the same, unless a command has saved that anew.
        """
        if entry_id in self.ids:
            return True
        if not (by_text or LINE_ID.fullmatch(entry_id)):
            return False
        purges = (purge for purge in self._by_scope.get(scope, ()) if by_text or purge.id == entry_id)
        if not any(is_tombstone_of(purge.tombstone, text) for purge in purges):
            return False
        return all(entry.text != mask(text) for entry in versions(self._history.changes_to([entry_id])))
