"""The team scope: one file of a trusted checkout, and which of its entries are withheld from this user."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pi_memory._entries import team_file
from pi_memory._entries.catalog import Catalog
from pi_memory._entries.gate import MAX_ENTRY_CHARS, repeat_key
from pi_memory._entries.history import History
from pi_memory._entries.markdown import Document
from pi_memory._entries.model import Entry
from pi_memory._entries.scope import MAIN
from pi_memory._entries.scope_on_disk import ScopeOnDisk
from pi_memory._entries.splicing import BulletPlace
from pi_memory._errors import PiMemoryError, describe
from pi_memory._safety.planted import suspicion
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.state import digest

HIDE, ALLOW = "hide", "allow"
"""The `op` in history of the user's choices. A hiding has the entry's id, and a consent its `consent_id`."""
_UNTRUSTED = "The team file is changed only from its own checkout, while that is trusted."


class TeamOnDisk(ScopeOnDisk):
    """A team's MEMORY.md. It has no overflow files, follows no link, and is empty while untrusted."""

    def __init__(self, folder: Folder, scope: str, catalog: Catalog) -> None:
        super().__init__(folder, scope, catalog, lambda _: ())
        self._folder = folder

    def refresh(self) -> None:
        with self.lock:
            self.problems = {}
            if self.path != self._folder.scope(self._scope):
                self.path = self._folder.scope(self._scope)
                self._drop([MAIN])
            try:
                team_file.check_readable(self.path / MAIN)
            except (PiMemoryError, OSError) as error:
                self.problems[MAIN] = describe(error)
            if self.problems or not (self.path / MAIN).exists():
                self._drop([MAIN])
            else:
                self._read_files([MAIN])
            self._summarise()

    def plan(
        self,
        replace: Mapping[str, Entry | None],
        add: Sequence[Entry],
        places: Mapping[str, BulletPlace] = {},
    ) -> dict[str, Document]:
        if self._scope not in self._folder.team_places:
            raise PiMemoryError(_UNTRUSTED)
        if MAIN not in self.problems:
            team_file.create(self.path)
            self.refresh()
        planned = super().plan(replace, add, places)
        return {name: self._parse(name, team_file.with_end_lines(each)) for name, each in planned.items()}

    def _choose_files(
        self, documents: Mapping[str, Document], entries: Sequence[Entry]
    ) -> Mapping[str, Sequence[Entry]]:
        return {MAIN: entries} if entries else {}

    def _parse(self, name: str, text: str) -> Document:
        return team_file.parse(text, self._scope)


class TeamChoices(NamedTuple):
    """What the user has said of team entries, and not undone."""

    hidden: frozenset[str]
    allowed: frozenset[str]

    @classmethod
    def recorded_in(cls, history: History) -> "TeamChoices":
        """Those that history holds now."""
        standing = history.standing([HIDE, ALLOW])
        return cls(*(frozenset(change.id for change in standing if change.op == op) for op in (HIDE, ALLOW)))

    def reason_to_wait(self, entry: Entry) -> str:
        """Why an entry waits for the user's review, such as "it overrides instructions"; else empty."""
        if entry.id in self.hidden or not (reason := _suspicion(entry.full_text)):
            return ""
        return "" if consent_id(entry) in self.allowed else reason


def consent_id(entry: Entry) -> str:
    """Stands for exactly these words, so that the user's consent lapses when they change."""
    return digest(entry.full_text)


def withheld(entries: Iterable[Entry], choices: TeamChoices, own: Sequence[ScopeOnDisk]) -> dict[str, Entry]:
    """The team entries that are hidden, wait for review, or have the id or words of one of the user's own."""
    by_id = {entry.id: entry for entry in entries}
    taken = {id_ for scope_files in own for id_ in scope_files.lookup(by_id)}

    def is_repeat(entry: Entry) -> bool:
        twins = (twin for scope_files in own for twin in scope_files.saying(entry.text))
        return any(repeat_key(twin.full_text) == repeat_key(entry.full_text) for twin in twins)

    return {
        id_: entry
        for id_, entry in by_id.items()
        if id_ in taken or id_ in choices.hidden or choices.reason_to_wait(entry) or is_repeat(entry)
    }


@lru_cache(maxsize=2 * team_file.MAX_ENTRIES)
def _suspicion(text: str) -> str | None:
    return "it is longer than an entry may be" if len(text) > 2 * MAX_ENTRY_CHARS else suspicion(text)
