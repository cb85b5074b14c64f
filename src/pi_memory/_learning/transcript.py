"""Read a Pi session file: what the user and the assistant said on its active branch, in bounded pieces."""

import json
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._learning.export import SPLIT_TURN, count_exports, export_in
from pi_memory._learning.marks import digest
from pi_memory._learning.prompts import clipped
from pi_memory._llm import estimate_tokens
from pi_memory._safety.secrets import mask

PIECE_TOKENS = 6000
MAX_MESSAGE_CHARS = 40_000
_PART_CHARS = 5000
_MAX_HEADER_BYTES = 65_536
_TAG_TOKENS = 6
# Pi pastes skills and attached files into a user's message, but they are not the user's words.
_PASTED = (
    ('<skill name="', "</skill>"),
    ('<file name="', "</file>"),
    ("<private_memory>", "</private_memory>"),
)


class NotASession(PiMemoryError):
    """A file is not one of Pi's sessions."""


class Said(msgspec.Struct, frozen=True):
    """A message, or one part of a long one. Its key is the same in every fork and clone."""

    key: str
    role: str
    text: str


class _Node(msgspec.Struct, frozen=True):
    id: str
    offset: int
    kind: str
    """The role of a message, else the type of the entry."""


class Transcript(msgspec.Struct, frozen=True):
    path: Path
    id: str
    cwd: str
    model: str
    """The last that it used, as provider/id."""
    exports: tuple[tuple[str, str], ...]
    """The id and the Memory Export of each compaction that has one."""
    messages: tuple[tuple[int, bool], ...]
    """Where each message is in the file, and whether an export covers it."""

    def said(self, *, covered: bool) -> Iterator[Said]:
        with self.path.open("rb") as file:
            for offset, is_covered in self.messages:
                if is_covered == covered:
                    yield from _parts(_record_at(file, offset))

    def pieces(self, learned: Container[str], first: Iterable[Said] = ()) -> Iterator[list[Said]]:
        """What neither an export nor an earlier drain has dealt with, a model call's worth at a time."""
        piece: list[Said] = []
        size = 0
        for said in chain(first, self.said(covered=False)):
            if said.key in learned:
                continue
            tokens = estimate_tokens(said.text) + _TAG_TOKENS
            if piece and size + tokens > PIECE_TOKENS:
                yield piece
                piece, size = [], 0
            piece.append(said)
            size += tokens
        if piece:
            yield piece


def read_header(path: Path) -> dict[str, Any]:
    if not path.exists() or path.is_file():
        with path.open("rb") as file:
            first = file.read(_MAX_HEADER_BYTES).lstrip(b"\xef\xbb\xbf \t\r\n").partition(b"\n")[0]
            if (header := _record(first)).get("type") == "session":
                return header
    raise NotASession(f"{path} is not a Pi session. Those are the .jsonl files in Pi's sessions folder.")


def read(path: Path) -> Transcript:
    """One pass over the file, which keeps no message's text."""
    header = read_header(path)
    with path.open("rb") as file:
        branch, model = _active_branch(file)
        others = {
            n.offset: _record_at(file, n.offset) for n in branch if n.kind in ("compaction", "context_edit")
        }
    withdrawn = {_string(record, "targetId") for record in others.values()}
    places = {node.id: at for at, node in enumerate(branch)}
    exports, covered, start = [], set[int](), 0
    for at, node in enumerate(branch):
        if node.kind != "compaction":
            continue
        record = others[node.offset]
        summary = _string(record, "summary")
        end = min(places.get(_string(record, "firstKeptEntryId"), start), at)
        if export := _string(record.get("details"), "memoryExport") or export_in(summary):
            exports.append((node.id, export))
            # A split turn is summarised apart from the turns before it, and either call may skip its export.
            roles = [n.kind for n in branch[start:end] if n.kind in ("user", "assistant")]
            two_calls = SPLIT_TURN in summary and "user" in roles[1:]
            if not two_calls or count_exports(export) > 1:
                covered.update(range(start, end))
        start = end
    messages = tuple(
        (node.offset, at in covered)
        for at, node in enumerate(branch)
        if node.kind in ("user", "assistant") and node.id not in withdrawn
    )
    return Transcript(path, _string(header, "id"), _string(header, "cwd"), model, tuple(exports), messages)


def _active_branch(file: BinaryIO) -> tuple[list[_Node], str]:
    rows_by_id: dict[str, int] = {}
    rows: list[tuple[_Node, int, str]] = []
    offset = 0
    for line in file:
        record = _record(line)
        if (kind := _string(record, "type")) not in ("", "session"):
            message = record.get("message")
            provider = _string(message or record, "provider")
            name = _string(message, "model") or _string(record, "modelId")
            node = _Node(_string(record, "id") or digest(line), offset, _string(message, "role") or kind)
            # Where a spoiled line breaks the chain, or the format has none, the line above is the parent.
            root = record.get("parentId", "") is None
            parent = -1 if root else rows_by_id.get(_string(record, "parentId"), len(rows) - 1)
            rows_by_id[node.id] = len(rows)
            rows.append((node, parent, f"{provider}/{name}" if provider and name else ""))
        offset += len(line)
    branch, model, at = [], "", len(rows) - 1
    while at >= 0:
        node, at, used = rows[at]
        branch.append(node)
        model = model or used
    return branch[::-1], model


def _record(line: bytes) -> dict[str, Any]:
    """Empty for a torn line. Not msgspec, which refuses the half characters that JavaScript can write."""
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line.decode("utf-8-sig", "replace")), dict):
            return record
    return {}


def _record_at(file: BinaryIO, offset: int) -> dict[str, Any]:
    file.seek(offset)
    return _record(file.readline())


def _string(record: object, key: str) -> str:
    value = record.get(key) if isinstance(record, dict) else None
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def _parts(record: dict[str, Any]) -> Iterator[Said]:
    message = record.get("message")
    if not isinstance(message, dict) or message.get("stopReason") == "error":
        return
    text = _string(message, "content")
    if isinstance(blocks := message.get("content"), list):
        text = "\n".join(_string(block, "text") for block in blocks if _string(block, "type") == "text")
    key = digest(record.get("id"), record.get("timestamp"), text)
    for opener, closer in _PASTED:
        head, *rest = text.split(opener)
        text = head + "".join(part.rpartition(closer)[2] for part in rest)
    # Masked before it is cut, since half a secret no longer looks like one.
    text = clipped(mask(text.strip()), MAX_MESSAGE_CHARS)
    for part, piece in enumerate(_cut(text)):
        yield Said(digest(key, part), _string(message, "role"), piece)


def _cut(text: str) -> Iterator[str]:
    """Parts of bounded size that end with a line or a sentence where they can."""
    while len(text) > _PART_CHARS:
        stops = (text.rfind(stop, _PART_CHARS // 2, _PART_CHARS) for stop in ("\n", ". ", "。"))
        end = max(stops) + 1 or _PART_CHARS
        yield text[:end]
        text = text[end:]
    if text:
        yield text
