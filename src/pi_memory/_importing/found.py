"""What a reader finds in a file: its facts, and the lines that it leaves out."""

from contextlib import suppress
from datetime import datetime

import msgspec

from pi_memory._entries.model import UNDATED, Section


class FoundFact(msgspec.Struct, kw_only=True):
    """An entry-to-be, which has no id or scope yet."""

    place: str
    """Where it is in its file, such as "line 12"."""
    text: str
    context: str = ""
    section: Section | None = None
    """None unless the file names one."""
    timestamp: str = UNDATED
    user: bool = False
    done: bool = False


class LeftOut(msgspec.Struct, frozen=True):
    """A part of a file that is no fact."""

    place: str
    reason: str


class Reading(msgspec.Struct):
    """All that one file gave."""

    facts: list[FoundFact] = []
    left_out: list[LeftOut] = []
    globs: tuple[str, ...] = ()
    """The paths to which the file says that its rules apply."""


def lines_named(start: int, end: int) -> str:
    """The place of `lines[start:end]`, as an editor numbers it: "line 3", or "lines 3-7"."""
    return f"line {end}" if end == start + 1 else f"lines {start + 1}-{end}"


def timestamp_of(written: object) -> str:
    """An ISO date or time as an entry's timestamp; `UNDATED` for anything else."""
    with suppress(ValueError, OverflowError, OSError):
        moment = datetime.fromisoformat(str(written))
        local = moment.astimezone().replace(tzinfo=None) if moment.tzinfo else moment
        return local.isoformat(timespec="milliseconds")
    return UNDATED
