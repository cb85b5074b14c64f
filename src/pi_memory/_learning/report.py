"""What goes into a job of upkeep, its options, and what comes out, its report."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec


class LearningReport(msgspec.Struct, frozen=True, kw_only=True):
    """What was learned from a compaction's export or by a drain. Reports add up."""

    sessions: int = 0
    """Learned to their end; in a dry run, those that would be."""
    learned: int = 0
    replaced: int = 0
    closed: int = 0
    """Todos that were ticked off."""
    held: int = 0
    """Facts that wait for review."""
    repeats: int = 0
    outdated: int = 0
    """Facts that were dropped because they contradict a newer entry."""
    refused: int = 0
    """Facts that the gate refused or the user had forgotten."""
    failed: int = 0
    waiting: int = 0
    """Sessions that stay queued without having failed."""
    tokens: int = 0
    """In a dry run, about how many it would cost."""
    failures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Why sessions wait or were passed over."""

    def __add__(self, other: "LearningReport") -> "LearningReport":
        sums = {name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__}
        sums["notes"] = tuple(dict.fromkeys(sums["notes"]))
        return LearningReport(**sums)


class Consolidation(msgspec.Struct, frozen=True, kw_only=True):
    """What one consolidation did."""

    ran: bool = True
    skipped: str = ""
    """Why it did not run."""
    merged: int = 0
    """Entries that went, because another says the same."""
    replaced: int = 0
    retired: int = 0
    refiled: int = 0
    """Entries moved from overflow files into MEMORY.md."""
    held: int = 0
    """Changes that wait for review."""
    failures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What of a model's answers was not used, and what is left for a later run."""
    diff: str = ""
    """In a dry run, what would change."""


class CueReport(msgspec.Struct, frozen=True, kw_only=True):
    """What one run of writing cues did."""

    written: int = 0
    """Entries that got their cues."""
    failures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Why entries still wait."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a job of upkeep was started, and how its starter follows or stops it."""

    started_by: Literal["user", "schedule", "sidecar"] = "user"
    force: bool = False
    """Consolidate in full, due or not; ask again for the cues that were given up on."""
    dry_run: bool = False
    reassign: bool = False
    """Use the starter's helper model even for sessions that named another."""
    progress: Callable[[str], None] | None = None
    stop: threading.Event | None = None

    @property
    def stopped(self) -> bool:
        """Whether the job should end at its next safe point."""
        return bool(self.stop and self.stop.is_set())

    def say(self, line: str) -> None:
        """Report progress, if anyone is following."""
        if self.progress:
            self.progress(line)
