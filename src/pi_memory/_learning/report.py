"""What a job did, and how its caller follows or stops it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from pi_memory._llm import Bridge


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """Of an ingest or a drain."""

    sessions: int = 0
    """Learned to their end; in a dry run, those that would be."""
    learned: int = 0
    replaced: int = 0
    held: int = 0
    """Facts that wait for review."""
    repeats: int = 0
    refused: int = 0
    """Facts that the gate refused or the user had forgotten."""
    failed: int = 0
    waiting: int = 0
    """Sessions that stay queued without having failed."""
    tokens: int = 0
    """In a dry run, about how many would be sent."""
    failures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Why sessions wait or were passed over."""

    def __add__(self, other: "Report") -> "Report":
        sums = {name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__}
        sums["notes"] = tuple(dict.fromkeys(sums["notes"]))
        return Report(**sums)


class Consolidation(msgspec.Struct, frozen=True, kw_only=True):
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


@dataclass(frozen=True, kw_only=True)
class Run:
    """How a job was started."""

    automatic: bool = False
    cron: bool = False
    dry: bool = False
    bridge: Bridge | None = None
    progress: Callable[[str], None] | None = None
    stop: threading.Event | None = None

    @property
    def stopped(self) -> bool:
        return bool(self.stop and self.stop.is_set())

    def say(self, line: str) -> None:
        if self.progress:
            self.progress(line)
