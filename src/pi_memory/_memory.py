"""`Memory`: the public Python API. Each method calls one verb of `_actions`."""

import os
import warnings
from collections.abc import Iterable
from typing import Any, Self

from pi_memory._actions import auto_sync, entries, recall, transfer, undo
from pi_memory._actions import purge as purging
from pi_memory._actions.recall import Match
from pi_memory._actions.switch import require_usable
from pi_memory._entries.history import Change
from pi_memory._entries.model import Entry
from pi_memory._entries.review import Outcome
from pi_memory._errors import PiMemoryError
from pi_memory._services import open_here

__all__ = ["Match", "Memory"]


class Memory:
    """One memory folder, as seen from one working folder.

    `folder` defaults to the PI_MEMORY_AGENT_DIR setting, and `cwd`, which picks the project, to the current
    folder. A section is named in any letter case; a scope is "global" or "project"; an id may be shortened
    while it is unique. Failures raise `PiMemoryError` or `OSError`. In an agent's shell
    every write counts as a model's, and one that must wait for review raises.
    """

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, cwd: str | os.PathLike[str] | None = None
    ) -> None:
        self._services, self._caller = open_here(folder, cwd)
        require_usable(self._services, self._caller)

    def remember(
        self, text: str, *, section: str | None = None, scope: str | None = None, replaces: str | None = None
    ) -> Entry:
        """Save a fact, with its secrets masked. For a repeat, return the entry that is already there."""
        outcome = entries.remember(
            self._services, self._caller, text, section=section, scope=scope, replaces=replaces or None
        )
        return _entry_of(outcome)

    def remember_many(
        self, texts: Iterable[str], *, section: str | None = None, scope: str | None = None
    ) -> list[Entry]:
        """Save many facts in one step: all of them or, if one is refused or must wait for review, none."""
        if isinstance(texts, str):
            raise TypeError("remember_many takes a list of texts; for one text, use remember")
        outcomes = entries.remember_many(
            self._services, self._caller, list(texts), section=section, scope=scope
        )
        return [_entry_of(outcome) for outcome in outcomes]

    def edit(
        self,
        entry_id: str,
        text: str | None = None,
        *,
        section: str | None = None,
        scope: str | None = None,
        done: bool | None = None,
    ) -> Entry:
        """Reword an entry, move it, or tick it off. It keeps its id."""
        outcome = entries.edit(
            self._services, self._caller, entry_id, text, section=section, scope=scope, done=done
        )
        return _entry_of(outcome)

    def forget(self, entry_id: str, *, purge: bool = False) -> Entry:
        """Remove an entry, and keep it from being learned again.

        A purge also erases it from history, and warns of any file in the folder that still has its words.
        """
        if purge:
            purged = purging.purge(self._services, self._caller, entry_id)
            if purged.still_in:
                warnings.warn(purged.warning, stacklevel=2)
            return purged.entry
        return _entry_of(entries.forget(self._services, self._caller, entry_id))

    def undo(self, step: str | None = None) -> list[Change]:
        """Take back this machine's last step, or a named one, keeping later edits. Returns what changed."""
        return undo.undo(self._services, self._caller, step).changes

    def history(self, entry_id: str | None = None) -> list[Change]:
        """All changes, or those of one entry, topic or step; oldest first."""
        return undo.history(self._services, self._caller, entry_id)

    def entries(self, *, everywhere: bool = False) -> list[Entry]:
        """The global entries and this project's; with `everywhere`, every project's."""
        return entries.list_entries(self._services, self._caller, everywhere=everywhere)

    def recall(self, prompt: str, *, limit: int | None = None) -> list[Match]:
        """The entries that pass the relevance threshold, best first. Waits for the embedder."""
        return recall.recall(self._services, self._caller, prompt, limit=limit, wait=True)

    def search(self, query: str, *, limit: int = 10) -> list[Match]:
        """The best entries, without the threshold."""
        return recall.search(self._services, self._caller, query, limit=limit, wait=True)

    def reindex(self) -> int:
        """Give every entry of every project its vector, and return how many entries there are."""
        return recall.reindex(self._services, self._caller)

    def export(self, *, scope: str | None = None) -> dict[str, Any]:
        """Every entry and topic, or those of one scope, as JSON that `pi-memory import` reads."""
        return transfer.export(self._services, self._caller, scope)

    def close(self) -> None:
        """End the embedder's process, if one was started."""
        auto_sync.after_changes(self._services, self._caller)
        self._services.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _entry_of(outcome: Outcome) -> Entry:
    """The entry that was written. Raises `PiMemoryError` if the change only waits for review."""
    if outcome.status == "review":
        raise PiMemoryError(f"That waits for the user's review, since {outcome.reason}.")
    return outcome.entry
