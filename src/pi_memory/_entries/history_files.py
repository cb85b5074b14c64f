"""The files in `history/`: their names, how lines are added to them, and in what order the lines count.

Each machine appends to files of its own: `<device>.jsonl`, then `<device>_000001.jsonl` and so on. A full
file is never appended to again, so sync and the index can pass over it. The first release reads and syncs
files of all these names.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from pi_memory._workspace import files

FULL_BYTES = 512 * 1024
"""A file of this size takes no more lines."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_ORDER = 2**62


class End(NamedTuple):
    """Where a device's next line goes."""

    path: Path
    size: int


def names(folder: Path) -> list[str]:
    """The history files' names. Those of one device come in the order in which they were written."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(name for name in os.listdir(folder) if name.endswith(".jsonl"))
    return []


def device_of(name: str) -> str:
    """The device that wrote the file of this name."""
    return name.removesuffix(".jsonl").partition("_")[0]


def part_name(name: str, number: int) -> str:
    """The name for a part that is cut off an oversize file. It sorts between that file and the next."""
    return f"{device_of(name)}_000000_{number:04}.jsonl"


def end_of(folder: Path, device: str) -> End:
    """The end of the device's last file, or the start of a new one if that is full."""
    own = re.compile(rf"{re.escape(device)}(?:_(\d{{6}})(_\d+)?)?\.jsonl")
    found = [match for name in names(folder) if (match := own.fullmatch(name))]
    if not found:
        return End(folder / f"{device}.jsonl", 0)
    name, number, is_part = found[-1][0], int(found[-1][1] or 0), bool(found[-1][2])
    if not is_part and (size := (folder / name).stat().st_size) < FULL_BYTES:
        return End(folder / name, size)
    return End(folder / f"{device}_{number + 1:06}.jsonl", 0)


def append(folder: Path, device: str, lines: Sequence[bytes]) -> None:
    """Durably add all these lines, or none if the disk refuses. Hold the write lock."""
    start = end_of(folder, device)
    try:
        for batch in batches(lines):
            files.append_lines(end_of(folder, device).path, batch)
    except OSError:
        truncate(start)
        raise


def truncate(end: End) -> None:
    """Drop all that a device has appended since `end`. Hold the write lock from `end_of` until here."""
    folder, device = end.path.parent, device_of(end.path.name)
    for name in reversed(names(folder)):
        if name == end.path.name and end.size:
            os.truncate(end.path, end.size)
        elif name >= end.path.name and device_of(name) == device:
            (folder / name).unlink()


def batches(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Lines without their ends, joined into pieces that are each about one full file."""
    batch = bytearray()
    for line in lines:
        batch += line + b"\n"
        if len(batch) >= FULL_BYTES:
            yield bytes(batch)
            batch.clear()
    if batch:
        yield bytes(batch)


def order_of(recorded: int, at: str, previous: int) -> int:
    """A line's place among the lines of all devices.

    That is its `order` field. A line of the first release has none, and goes by its time, but never
    before `previous`, the highest place of the lines that its device wrote before it.
    """
    if 0 < recorded < _MAX_ORDER:
        return recorded
    with suppress(ValueError, TypeError):
        return max(previous, microseconds(datetime.fromisoformat(at)))
    return previous


def microseconds(moment: datetime) -> int:
    """A time with a zone, in the unit of the `order` field."""
    return (moment - _EPOCH) // timedelta(microseconds=1)
