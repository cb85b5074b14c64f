"""The catalog: which file holds which entry, so that a request parses a few of a large scope's files.

It lies in the state database and holds no text. A file's rows count only while the file keeps its stamp.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec

from pi_memory._entries.gate import caseless_key
from pi_memory._entries.markdown import Document
from pi_memory._entries.model import Entry, Section
from pi_memory._errors import PiMemoryError
from pi_memory._workspace.files import Stamp
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.state import State


class OpenEntries(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file's entries of one section that are not ticked off, either the user's or the others."""

    section: Section
    own: bool
    count: int
    newest: str
    """The latest timestamp among them."""


class FileSummary(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What can be said of a file without parsing it again."""

    version: str
    """A hash that changes whenever one of its entries does."""
    lines: int
    entries: int
    has_remarks: bool
    open_entries: tuple[OpenEntries, ...]


class ListedFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file's summary, and the stamp that the file had then."""

    stamp: Stamp
    summary: FileSummary


def summarise(document: Document, entries: Sequence[Entry]) -> FileSummary:
    """The summary of a file that holds these entries."""
    times: dict[tuple[Section, bool], list[str]] = {}
    for entry in entries:
        if not entry.done:
            times.setdefault((entry.section, entry.protected), []).append(entry.timestamp)
    content = "\0".join(
        f"{e.id} {e.section} {e.user} {e.typed} {e.done} {e.timestamp} {e.context}\0{e.text}" for e in entries
    )
    return FileSummary(
        hashlib.blake2b(content.encode(errors="replace"), digest_size=8).hexdigest(),
        len(document.lines),
        len(entries),
        bool(document.remarks),
        tuple(OpenEntries(*kind, len(each), max(each)) for kind, each in times.items()),
    )


def id_key(entry_id: str) -> int:
    """What the catalog files an id under."""
    return _key(f"id {entry_id}")


def text_key(text: str) -> int:
    """What the catalog files a text under. Texts that may be repeats of each other share it."""
    return _key(f"text {caseless_key(text)}")


def _key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest())


_decode = msgspec.json.Decoder(ListedFile).decode


class Catalog:
    """One scope's part of the catalog. A failure is never raised: the files are then parsed instead."""

    def __init__(self, folder: Folder, state: State, scope: str) -> None:
        self._folder, self._state, self._scope = folder, state, os.fsencode(scope)

    def listed(self) -> dict[str, ListedFile]:
        """Every listed file by its name, whether or not it has changed since."""
        with suppress(PiMemoryError, OSError, ValueError):
            rows = self._state.select(
                "SELECT name, summary FROM catalog_files WHERE scope = ?", [self._scope]
            )
            return {os.fsdecode(name): _decode(summary) for name, summary in rows}
        return {}

    def holders(self, keys: Iterable[int], among: Collection[str]) -> list[str]:
        """Which of these listed files may hold one of the keys. All of them, if the catalog has been lost."""
        with suppress(PiMemoryError, OSError):
            [(listed,), *rows] = self._state.select(
                "SELECT count(*) FROM catalog_files WHERE scope = ?1 UNION ALL "
                "SELECT DISTINCT name FROM json_each(?2) AS wanted "
                "CROSS JOIN catalog_keys ON catalog_keys.key = wanted.value "
                "CROSS JOIN catalog_files ON number = file AND scope = ?1",
                [self._scope, msgspec.json.encode(list(keys)).decode()],
            ) or [(0,)]
            if listed >= len(among):
                return [name for (raw,) in rows if (name := os.fsdecode(raw)) in among]
        return list(among)

    def replace(self, old: Iterable[str], new: Mapping[str, tuple[ListedFile, Sequence[Entry]]]) -> bool:
        """Drop the `old` files, and list the `new` ones with their entries. False if that is impossible."""
        if not self._folder.local.is_dir():
            return False  # reading adds nothing to a folder that has never been used
        keys = {
            name: {key for entry in entries for key in (id_key(entry.id), text_key(entry.text))}
            for name, (_, entries) in new.items()
        }
        with suppress(PiMemoryError, OSError), self._state.transaction() as database:
            for name in {*old, *new}:
                file = self._scope, os.fsencode(name)
                where = "FROM catalog_files WHERE scope = ? AND name = ?"
                database.execute(f"DELETE FROM catalog_keys WHERE file = (SELECT number {where})", file)
                database.execute(f"DELETE {where}", file)
                if name in new:
                    row = *file, msgspec.json.encode(new[name][0])
                    number = database.execute(
                        "INSERT INTO catalog_files VALUES (NULL, ?, ?, ?)", row
                    ).lastrowid
                    rows = ((key, number) for key in keys[name])
                    database.executemany("INSERT INTO catalog_keys VALUES (?, ?)", rows)
            return True
        return False
