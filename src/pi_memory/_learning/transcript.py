"""Turn a host's transcript into what the helper model is sent: masked passages, a call's worth at a time."""

from collections.abc import Container, Iterable, Iterator

import msgspec

from pi_memory._hosts.base import Compaction, Transcript
from pi_memory._learning.export import count_exports, export_in
from pi_memory._learning.prompts import clipped
from pi_memory._llm import estimate_tokens
from pi_memory._safety.secrets import mask
from pi_memory._workspace.state import digest

PIECE_TOKENS = 6000
MAX_MESSAGE_CHARS = 40_000
_PASSAGE_CHARS = 5000
_TAG_TOKENS = 6


class Passage(msgspec.Struct, frozen=True):
    """A masked message, or one part of a long one. Its key is the same in every fork and clone."""

    key: str
    role: str
    text: str


def exports(transcript: Transcript) -> dict[str, str]:
    """The Memory Export of each compaction that has one, by the compaction's id."""
    return {each.id: export for each in transcript.compactions if (export := _export_of(each))}


def passages(transcript: Transcript, *, exported: bool) -> Iterator[Passage]:
    """The passages that a compaction's export covers, or else those that none covers."""
    covered = {
        position
        for compaction in transcript.compactions
        if _is_fully_exported(compaction)
        for position in compaction.summarised
    }
    for message in transcript.messages_at(at for at in transcript.positions if (at in covered) == exported):
        # Masked before it is cut, since half a secret no longer looks like one.
        text = clipped(mask(message.text.strip()), MAX_MESSAGE_CHARS)
        for number, part in enumerate(_split_long(text)):
            yield Passage(digest(message.key, number), message.role, part)


def pieces(found: Iterable[Passage], learned: Container[str]) -> Iterator[list[Passage]]:
    """The passages whose keys are not among the `learned`, in pieces that each fit one call."""
    piece: list[Passage] = []
    size = 0
    for passage in found:
        if passage.key in learned:
            continue
        tokens = estimate_tokens(passage.text) + _TAG_TOKENS
        if piece and size + tokens > PIECE_TOKENS:
            yield piece
            piece, size = [], 0
        piece.append(passage)
        size += tokens
    if piece:
        yield piece


def _export_of(compaction: Compaction) -> str:
    """The original left its export inside the summary."""
    return compaction.export or export_in(compaction.summary)


def _is_fully_exported(compaction: Compaction) -> bool:
    """Whether every call that wrote the summary also wrote its export."""
    export = _export_of(compaction)
    return bool(export) and max(count_exports(export), 1) >= compaction.summary_calls


def _split_long(text: str) -> Iterator[str]:
    """Parts of bounded size that end with a line or a sentence where they can."""
    while len(text) > _PASSAGE_CHARS:
        stops = (text.rfind(stop, _PASSAGE_CHARS // 2, _PASSAGE_CHARS) for stop in ("\n", ". ", "。"))
        end = max(stops) + 1 or _PASSAGE_CHARS
        yield text[:end]
        text = text[end:]
    if text:
        yield text
