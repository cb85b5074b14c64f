"""What a purge took out of the search index, kept so that it stays out when a session is indexed again.

The record is `.memory_erased.jsonl`, outside local/ so that it outlasts the index. It holds only hashes.
"""

import hashlib
import secrets
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pi_memory._recall.phrases import whole_words
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.state import digest

_QUOTE_BYTES = 12
"""A shorter text without a digit is too common to be a quote, unless it is a whole message."""


class Span(NamedTuple):
    """A stretch of one session, in milliseconds since the epoch. It includes both ends."""

    session: str
    since: int
    until: int


class _ErasedSpan(msgspec.Struct, frozen=True, tag="span"):
    session_digest: str
    since: int
    until: int


class _ErasedMessages(msgspec.Struct, frozen=True, tag="messages"):
    """A fork holds the same messages under another session's id, which no span names."""

    keys: list[str]


class _ErasedText(msgspec.Struct, frozen=True, tag="text"):
    salt: str
    hash: str
    words: int
    bucket: int
    """One byte of the first word's checksum, so that few places in a message need hashing."""
    is_short: bool


_decoder = msgspec.json.Decoder(_ErasedSpan | _ErasedMessages | _ErasedText)


class Erasures:
    """The record as it was when this was made, with what is added through it. Hold the index's lock."""

    def __init__(self, folder: Folder) -> None:
        self._path = folder.root / ".memory_erased.jsonl"
        self._keys: set[str] = set()
        self._spans: dict[str, list[_ErasedSpan]] = defaultdict(list)
        self._texts: dict[int, list[_ErasedText]] = defaultdict(list)
        with suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):  # torn by a crash, before its purge had erased anything
                    self._take(_decoder.decode(line))

    def add(self, *, spans: Iterable[Span] = (), texts: Iterable[str] = (), keys: Iterable[str] = ()) -> None:
        """Record, durably, that these are erased."""
        new: list[_ErasedSpan | _ErasedMessages | _ErasedText] = [
            _ErasedSpan(digest(span.session), span.since, span.until) for span in spans
        ]
        for words in {tuple(quoted_words(text)) for text in texts} - {()}:
            salt, joined = secrets.token_hex(8), " ".join(words)
            is_short = len(joined.encode()) < _QUOTE_BYTES and (len(joined) < 6 or not _has_digit(joined))
            new.append(_ErasedText(salt, _hash(salt, words), len(words), _bucket(words[0]), is_short))
        if unknown := sorted(set(keys) - self._keys):
            new.append(_ErasedMessages(unknown))
        if new:
            files.append_lines(self._path, msgspec.json.Encoder().encode_lines(new))
        for record in new:
            self._take(record)

    def covers(self, session: str, key: str, at: int) -> bool:
        """Whether a message is erased, by its key or by when it was said."""
        spans = self._spans.get(digest(session), ()) if self._spans else ()
        return key in self._keys or any(span.since <= at <= span.until for span in spans)

    def is_quoted_in(self, text: str) -> bool:
        """Whether a text holds the words of an erased one, in any letter case, layout or punctuation."""
        words = whole_words(text) if self._texts else []
        return any(
            _hash(erased.salt, words[at : at + erased.words]) == erased.hash
            for at, word in enumerate(words)
            for erased in self._texts.get(_bucket(word), ())
            if not erased.is_short or erased.words == len(words)
        )

    def _take(self, record: _ErasedSpan | _ErasedMessages | _ErasedText) -> None:
        if isinstance(record, _ErasedSpan):
            self._spans[record.session_digest].append(record)
        elif isinstance(record, _ErasedText):
            self._texts[record.bucket].append(record)
        else:
            self._keys.update(record.keys)


def quoted_words(text: str) -> list[str]:
    """The words that a quote of this text holds. One that ends in `…` may have been cut inside its last."""
    words = whole_words(text)
    return words[:-1] if text.endswith("…") and len(words) > 1 else words


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _bucket(word: str) -> int:
    return zlib.crc32(word.encode()) & 0xFF


def _hash(salt: str, words: Sequence[str]) -> str:
    return hashlib.sha256(" ".join([salt, *words]).encode()).hexdigest()[:24]
