"""Read the JSON that agents write, which may be torn, or of a shape that we do not know."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Record = dict[str, Any]

_TAIL_BYTES = 2**20
_MEMORY_TAGS = ("<private_memory>", "</private_memory>")


def parse_record(line: bytes) -> Record:
    """Empty for a torn line. Not msgspec, which refuses the half characters that JavaScript can write."""
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line.decode("utf-8-sig", "replace")), dict):
            return record
    return {}


def records_in(path: Path) -> Iterator[Record]:
    """Each line of a file. Raises `OSError`."""
    with path.open("rb") as file:
        yield from map(parse_record, file)


def first_record(path: Path) -> Record:
    """The first line of a file; empty for a folder or a pipe. Raises `OSError`."""
    if path.exists() and not path.is_file():
        return {}
    with path.open("rb") as file:
        return parse_record(file.readline(_TAIL_BYTES))


def last_records(file: str, holding: str) -> Iterator[Record]:
    """The lines in a file's last megabyte that hold this text, the latest first. None if there is no file."""
    if not Path(file).is_file():
        return
    with open(file, "rb") as opened:
        opened.seek(max(opened.seek(0, 2) - _TAIL_BYTES, 0))
        lines = opened.read().split(b"\n")
    yield from (parse_record(line) for line in reversed(lines) if holding.encode() in line)


def string(record: object, *keys: str) -> str:
    """The text at these nested keys as valid Unicode; empty if anything on the way has another type."""
    value = field(record, *keys)
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def field(record: object, *keys: str) -> Any:
    """The value at these nested keys; None if there is none."""
    for key in keys:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def listed(record: object, *keys: str) -> list[Any]:
    """The list at these nested keys; empty if there is none."""
    return value if isinstance(value := field(record, *keys), list) else []


def content_text(record: object) -> str:
    """A message's `content`, which is a text or a list of blocks, some of them with a `text`."""
    parts = (string(block, "text") for block in listed(record, "content"))
    return string(record, "content") or "\n".join(filter(None, parts))


def without_span(text: str, opener: str, closer: str) -> str:
    """The text less what was pasted between these marks. That may hold them, so the last closer counts."""
    if 0 <= (start := text.find(opener)) < (end := text.rfind(closer)):
        return text[:start] + text[end + len(closer) :]
    return text


def without_memory(text: str) -> str:
    """The text less whatever we injected, and stripped."""
    head, *rest = text.split(_MEMORY_TAGS[0])
    return (head + "".join(part.rpartition(_MEMORY_TAGS[1])[2] for part in rest)).strip()
