"""Cues and triggers: the prompts that should recall an entry, and the paths and commands that should show it.

Each scope keeps them in `cues.jsonl`, beside its Markdown. A line belongs to one wording of one entry, so an
edit voids it and an undo brings it back. Lines are appended, and the last one for a wording counts.
"""

import codecs
import hashlib
import mmap
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from pi_memory._entries.model import Entry
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder, is_link, is_team

FILE_NAME = "cues.jsonl"
MAX_TEAM_BYTES = 8 * 2**20
"""A team's file is a stranger's. One that is larger, or a link, is passed over."""
_MOST_SEARCHED = 24
"""For more entries than this, parsing the file is quicker than searching it for each."""
_TAIL_BYTES = 4096
_SPARE_LINES = 200
"""So many unused lines always stay, for an undo."""

CueKey = tuple[str, str]
"""An entry's id, and the digest of its wording."""


class Cues(msgspec.Struct, frozen=True, gc=False):
    """One entry's cues and triggers. With neither, it has been decided that the entry needs none."""

    cues: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()
    """Each a glob relative to the repository's root, or `$` and a command's first words."""
    by_user: bool = False


class CueLine(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One line of the file."""

    id: str
    digest: str
    cues: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()
    by_user: bool = False

    @property
    def key(self) -> CueKey:
        """Equals `key_of(entry)` for the entry that the line is for."""
        return self.id, self.digest


def is_settled(known: Cues | CueLine) -> bool:
    """Whether no model is to write cues for this entry. One with only an imported rule's globs needs them."""
    return bool(known.cues or known.by_user or not known.triggers)


class CueChanges(NamedTuple):
    """What a scope's file has gained since a reader last looked."""

    lines: Iterator[CueLine]
    """In file order, and read as they are asked for. A line replaces an earlier one with its key."""
    from_start: bool
    """The file was rewritten or deleted, so `lines` is all of it: drop what was read before."""
    position: str
    """What to pass next time. It holds no text, and may be stored."""


_decode = msgspec.json.Decoder(CueLine).decode


def wording_digest(entry: Entry) -> str:
    """A short hash of an entry's text and context. Wrapping its lines anew does not change it."""
    words = " ".join(entry.full_text.split())
    return hashlib.blake2b(words.encode(errors="replace"), digest_size=4).hexdigest()


def key_of(entry: Entry) -> CueKey:
    """The key of the line that holds this entry's cues, as it is worded now."""
    return entry.id, wording_digest(entry)


def parse(lines: Iterable[bytes]) -> Iterator[CueLine]:
    """Read a file's lines. A damaged one counts as absent, so the helper model writes it again."""
    for line in lines:
        try:
            yield _decode(line.removeprefix(codecs.BOM_UTF8))
        except (ValueError, RecursionError):
            continue


def encode(lines: Iterable[CueLine]) -> bytes:
    """These lines as the file holds them."""
    return msgspec.json.Encoder().encode_lines(lines)


class CueFiles:
    """The cues of every scope of a memory folder. It keeps nothing in memory, and any thread may use it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def path(self, scope: str) -> Path:
        """A scope's file, which may not exist. Its `files.stamp` changes whenever its cues do."""
        path = self._folder.scope(scope) / FILE_NAME
        if is_team(scope) and (is_link(path) or (files.stamp(path) or (0, 0, 0))[2] > MAX_TEAM_BYTES):
            return self._folder.local / "unusable-team-cues" / scope
        return path

    def changes(self, scope: str, position: str = "") -> CueChanges:
        """The lines after `position`, which an earlier call returned. No change costs one `stat`."""
        path = self.path(scope)
        if not (stamp := files.stamp(path)):
            return CueChanges(iter(()), bool(position), "")
        _, modified, size, inode = stamp
        if position.startswith(state := f"{inode}:{size}:{modified}:"):
            return CueChanges(iter(()), False, position)
        with self._open(scope) as file:
            old_inode, old_size, _, old_tail = (position or "0:0:0:").split(":")
            start = int(old_size)
            grown = bool(old_tail) and old_inode == str(inode) and start < size
            grown = grown and old_tail == _tail_checksum(file, start)
            tail = _tail_checksum(file, size)
        return CueChanges(self._lines(scope, start if grown else 0), not grown, state + tail)

    def of(self, entries: Iterable[Entry]) -> dict[Entry, Cues]:
        """The cues of those entries that have any on record for their present wording."""
        by_scope: defaultdict[str, dict[CueKey, Entry]] = defaultdict(dict)
        for entry in entries:
            by_scope[entry.project_id][key_of(entry)] = entry
        found = {}
        for scope, wanted in by_scope.items():
            few = len(wanted) <= _MOST_SEARCHED
            for line in self._lines_naming(scope, {id_ for id_, _ in wanted}) if few else self._lines(scope):
                if line.key in wanted:
                    found[wanted[line.key]] = Cues(line.cues, line.triggers, line.by_user)
        return found

    def put(self, cues: Mapping[Entry, Cues]) -> None:
        """Store cues that have passed `cue_gate`, in place of any that these entries had."""
        by_scope: defaultdict[str, list[CueLine]] = defaultdict(list)
        for entry, each in cues.items():
            by_scope[entry.project_id].append(CueLine(*key_of(entry), each.cues, each.triggers, each.by_user))
        for scope, lines in by_scope.items():
            with self._folder.lock():
                files.append_lines(self.path(scope), encode(lines))

    def carry(self, moves: Mapping[Entry, Entry]) -> None:
        """Give each entry's cues to the entry that it has become, in another scope or under another id."""
        self.put({moves[old]: cues for old, cues in self.of(moves).items()})

    def erase(self, scopes: Iterable[str], ids: Collection[str]) -> None:
        """Erase every line about these entries, for any of their wordings, and any line that is damaged."""
        for scope in scopes:
            with self._folder.lock():
                if any(self._raw_lines_naming(scope, ids)):
                    self._rewrite(scope, lambda line: line.id not in ids)

    def tidy(self, scope: str, live: Iterable[Entry]) -> None:
        """Drop the lines that no live entry uses, once they are most of a long file. Hold the write lock."""
        keys = set(map(key_of, live))
        found = [line.key for line in self._lines(scope)]
        if len(found) > 2 * len(keys.intersection(found)) + _SPARE_LINES:
            self._rewrite(scope, lambda line: line.key in keys)

    def keep_only(self, scope: str, live: Iterable[Entry]) -> None:
        """Drop every line that no live entry uses. Hold the write lock."""
        keys = set(map(key_of, live))
        if any(line.key not in keys for line in self._lines(scope)):
            self._rewrite(scope, lambda line: line.key in keys)

    def _rewrite(self, scope: str, keep: Callable[[CueLine], bool]) -> None:
        kept = {line.key: line for line in self._lines(scope) if keep(line)}
        files.write(self.path(scope), encode(kept.values()))

    @contextmanager
    def _open(self, scope: str) -> Iterator[BinaryIO]:
        """A missing file reads as an empty one."""
        path = self.path(scope)
        with open(path if path.is_file() else os.devnull, "rb") as file:
            yield file

    def _lines(self, scope: str, start: int = 0) -> Iterator[CueLine]:
        with self._open(scope) as file:
            file.seek(start)
            yield from parse(file)

    def _lines_naming(self, scope: str, ids: Collection[str]) -> Iterator[CueLine]:
        return parse(self._raw_lines_naming(scope, ids))

    def _raw_lines_naming(self, scope: str, ids: Collection[str]) -> list[bytes]:
        """The lines in which one of these ids occurs, in file order, found without parsing the others."""
        found = {}
        with self._open(scope) as file:
            if not (size := os.fstat(file.fileno()).st_size):
                return []
            with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
                for needle in map(msgspec.json.encode, ids):
                    end = 0
                    while (at := content.find(needle, end)) >= 0:
                        start, end = content.rfind(b"\n", 0, at) + 1, content.find(b"\n", at) + 1 or size
                        found[start] = content[start:end]
        return [found[start] for start in sorted(found)]


def _tail_checksum(file: BinaryIO, end: int) -> str:
    """Stands for the bytes before `end`. Empty if a line is cut there, since no reader can go on from it."""
    file.seek(start := max(end - _TAIL_BYTES, 0))
    tail = file.read(end - start)
    return str(zlib.crc32(tail)) if tail.endswith(b"\n") else ""
