"""Turn a host's transcript into what the helper model is sent: masked passages, a call's worth at a time."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import groupby

import msgspec

from pi_memory._hosts.base import Compaction, Message, Transcript
from pi_memory._learning.export import count_exports, export_in
from pi_memory._learning.prompts import clipped
from pi_memory._llm import estimate_tokens
from pi_memory._safety.secrets import mask
from pi_memory._workspace.state import Records, State, digest

PIECE_TOKENS = 6000
MAX_MESSAGE_CHARS = 40_000
_PASSAGE_CHARS = 5000
_TAG_TOKENS = 6
REPLY_TOKENS, TURN_TOKENS = 450, 800
"""The most that is sent of one message of the assistant's, and of all its messages in one turn."""
_REPLIES_KEPT = TURN_TOKENS // _TAG_TOKENS
_CODE_BLOCK, _CODE_CHARS = re.compile(r"```.*?```", re.S), 300
_LEARNED_KEPT = 1_000_000


class Passage(msgspec.Struct, frozen=True):
    """A masked message, or one part of a long one. Its key is the same in every fork and clone."""

    key: str
    role: str
    """user, assistant, noted (a compaction's fact) or failed (a shell command)."""
    text: str
    at: str = ""
    """When it was said, in ISO 8601."""


def exports(transcript: Transcript) -> dict[str, str]:
    """The Memory Export of each compaction that has one, by the compaction's id."""
    return {each.id: export for each in transcript.compactions if (export := _export_of(each))}


def learned_keys(state: State) -> Records[bool]:
    """The keys of the passages and session files that have been learned."""
    return state.records("learned", bool, keep=_LEARNED_KEPT)


def passages(transcript: Transcript, *, exported: bool) -> Iterator[Passage]:
    """The passages that a compaction's export covers, or else those that none covers.

    The user's words come whole, and the assistant's shortened.
    """
    covered = {
        position
        for compaction in transcript.compactions
        if _is_fully_exported(compaction)
        for position in compaction.summarised
    }
    messages = transcript.messages_at(at for at in transcript.positions if (at in covered) == exported)
    for role, run in groupby((each for each in messages if each.text.strip()), lambda each: each.role):
        if role == "assistant":
            yield from _end_of_turn(run)
            continue
        for message in run:
            # Masked before it is cut, since half a secret no longer looks like one.
            text = clipped(mask(message.text.strip()), MAX_MESSAGE_CHARS)
            for number, part in enumerate(_split_long(text)):
                yield Passage(digest(message.key, number), role, part, message.at)


def pieces(found: Iterable[Passage]) -> list[list[Passage]]:
    """Passages in pieces that each fit one call, and span at most a day, since a piece's facts get one date.

    A piece ends before a user's message. Only a turn that is too long for one call is cut inside.
    """
    done: list[list[Passage]] = []
    room = 0
    for turn in _turns(found):
        sizes = [estimate_tokens(passage.text) + _TAG_TOKENS for passage in turn]
        if done and (room < sum(sizes) <= PIECE_TOKENS or _over_a_day_apart(done[-1][0], turn[0])):
            room = 0
        for passage, size in zip(turn, sizes, strict=True):
            if size > room:
                done.append([])
                room = PIECE_TOKENS
            done[-1].append(passage)
            room -= size
    return done


def local_time(at: str) -> str:
    """A time of a session file in the form of an entry's timestamp; empty if it is none."""
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(at).astimezone().replace(tzinfo=None).isoformat(timespec="milliseconds")
    return ""


def _end_of_turn(replies: Iterable[Message]) -> list[Passage]:
    """The last of what the assistant said in one turn, without long code: conclusions come at the end."""
    kept, room = [], TURN_TOKENS
    for message in reversed(deque(replies, maxlen=_REPLIES_KEPT)):
        text = _CODE_BLOCK.sub(_unless_long, mask(message.text.strip()))
        text = clipped(text, len(text) * REPLY_TOKENS // max(estimate_tokens(text), 1))
        if (room := room - estimate_tokens(text) - _TAG_TOKENS) < 0:
            break
        kept.append(Passage(digest(message.key, 0), message.role, text, message.at))
    return kept[::-1]


def _unless_long(code: re.Match[str]) -> str:
    """A short block is often the command that a lesson needs."""
    return code[0] if len(code[0]) <= _CODE_CHARS else "[code left out]"


def _turns(found: Iterable[Passage]) -> Iterator[list[Passage]]:
    """Each of the user's passages, with the assistant's that follow it."""
    turn: list[Passage] = []
    for passage in found:
        if turn and passage.role != "assistant":
            yield turn
            turn = []
        turn.append(passage)
    if turn:
        yield turn


def _over_a_day_apart(first: Passage, later: Passage) -> bool:
    start, end = local_time(first.at), local_time(later.at)
    return bool(start and end) and (datetime.fromisoformat(end) - datetime.fromisoformat(start)).days > 0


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
