"""Edit JSON that may hold comments, changing no character but those of the value concerned.

`remove` undoes the `put` of a new value exactly, but for the blank space inside a container that was empty.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

KeyPath = tuple[str | int, ...]

_SPACE = " \t\r\n"
_GAP = re.compile(r"(?:[ \t\r\n\ufeff]+|//[^\r\n]*|/\*.*?\*/)*+", re.S)
_SCALAR = re.compile(r'"(?:[^"\\]+|\\.)*+"|[-+.\w]+')
_FIRST_INDENT = re.compile(r'\n([ \t]+)"')
_MAX_DEPTH = 100


@dataclass
class _Value:
    """A value, and where it stands in the text."""

    start: int
    end: int
    data: Any
    members: dict[str | int, "_Value"] = field(default_factory=dict)
    key_start: int = 0
    """Where its key begins; in a list, the same as `start`."""
    comma: int | None = None
    """Where the comma after it is."""
    comma_before: int | None = None


def loads(text: str) -> Any:
    """The data. Raises `ValueError`, which names the line at fault."""
    return _parse(text).data


def source(text: str, path: KeyPath) -> str:
    """A value as it is written."""
    value = _find(text, path)
    return text[value.start : value.end]


def replace_source(text: str, path: KeyPath, written: str) -> str:
    """The text with a value written in this way instead."""
    value = _find(text, path)
    return text[: value.start] + written + text[value.end :]


def put(text: str, path: KeyPath, data: object) -> str:
    """Set a value whose container exists. A new one goes last."""
    container = _find(text, path[:-1])
    if old := container.members.get(path[-1]):
        return replace_source(text, path, _written(text, data, _line_start(text, old.key_start)))
    key = f"{json.dumps(path[-1], ensure_ascii=False)}: " if isinstance(container.data, dict) else ""
    closer = container.end - 1
    at = len(text[:closer].rstrip(_SPACE))  # after any comment
    if not container.members:
        outer = _line_start(text, container.start)
        inner = outer + _indent(text)
        before_closer = text[at:closer] if "\n" in text[at:closer] else outer
        return text[:at] + inner + key + _written(text, data, inner) + before_closer + text[closer:]
    last = max(container.members.values(), key=lambda member: member.start)
    if "\n" in text[container.start : closer]:
        line_start = _line_start(text, last.key_start)
        member = line_start + key + _written(text, data, line_start)
    else:
        member = f" {key}{json.dumps(data, ensure_ascii=False)}"
    if last.comma is not None:
        return f"{text[:at]}{member},{text[at:]}"
    return f"{text[: last.end]},{text[last.end : at]}{member}{text[at:]}"


def remove(text: str, path: KeyPath) -> str:
    """Take a value out, with its key, its comma and the blank space before it."""
    value = _find(text, path)
    start = len(text[: value.key_start].rstrip(_SPACE))
    rest = text[value.end :]
    if value.comma is not None:
        rest = text[value.end : value.comma] + text[value.comma + 1 :]
    gap = text[value.comma_before or _find(text, path[:-1]).start : start]
    if "//" in gap.rpartition("\n")[2] and not rest.lstrip(" \t").startswith(("\r", "\n")):
        start = value.key_start  # what shares its line must not move up into a comment
    if value.comma is None and value.comma_before is not None:
        return text[: value.comma_before] + text[value.comma_before + 1 : start] + rest
    return text[:start] + rest


def _find(text: str, path: KeyPath) -> _Value:
    value = _parse(text)
    for key in path:
        value = value.members[key]
    return value


def _indent(text: str) -> str:
    return found[1] if (found := _FIRST_INDENT.search(text)) else "  "


def _line_start(text: str, position: int) -> str:
    """A line end of the file's own kind, and the indentation of the line at this position."""
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return ("\r\n" if "\r\n" in text else "\n") + line[: len(line) - len(line.lstrip(" \t"))]


def _written(text: str, data: object, line_start: str) -> str:
    return json.dumps(data, ensure_ascii=False, indent=_indent(text)).replace("\n", line_start)


@lru_cache(maxsize=2)
def _parse(text: str) -> _Value:
    root = _value_at(text, _skip(text, 0), 0)
    if (end := _skip(text, root.end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return root


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _value_at(text: str, start: int, depth: int) -> _Value:
    if depth > _MAX_DEPTH:
        raise json.JSONDecodeError(f"Nested more than {_MAX_DEPTH} deep", text, start)
    if not text.startswith(("{", "["), start):
        try:
            scalar = _SCALAR.match(text, start)
            return _Value(start, scalar.end() if scalar else 0, json.loads(scalar[0] if scalar else ""))
        except ValueError:
            raise json.JSONDecodeError("Expecting a value", text, start) from None
    container = _Value(start, 0, None)
    container.members = members = dict(_members_of(container, text, depth))
    data = {key: member.data for key, member in members.items()}
    container.data = data if text[start] == "{" else list(data.values())
    return container


def _members_of(container: _Value, text: str, depth: int) -> Iterator[tuple[str | int, _Value]]:
    """Read a container's members, and set its `end`."""
    closer = "}" if text[container.start] == "{" else "]"
    at, count, comma = _skip(text, container.start + 1), 0, None
    while not text.startswith(closer, at):
        if count and comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, at)
        key: str | int = count
        member = _value_at(text, at, depth + 1)
        if closer == "}":
            key, colon = member.data, _skip(text, member.end)
            if not (isinstance(key, str) and text.startswith(":", colon)):
                raise json.JSONDecodeError("Expecting a key and ':'", text, at)
            member = _value_at(text, _skip(text, colon + 1), depth + 1)
        member.key_start, member.comma_before = at, comma
        at = _skip(text, member.end)
        member.comma = comma = at if text.startswith(",", at) else None
        at, count = _skip(text, at + 1) if comma else at, count + 1
        yield key, member
    container.end = at + 1
