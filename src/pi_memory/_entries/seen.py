"""The entries that each Markdown file held when we last wrote or looked at it.

A file that differs from this was edited by something else. The copy is masked, and lies in the state
database; without it, edits made before the next look go unrecorded.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from pi_memory._entries import splicing
from pi_memory._entries.history import Snapshot, snapshot
from pi_memory._entries.markdown import Document
from pi_memory._entries.rewrite import SAVE_SECONDS
from pi_memory._entries.scope import markdown_names
from pi_memory._errors import PiMemoryError
from pi_memory._workspace import files
from pi_memory._workspace.folder import TEAM_FOLDER, Folder, is_team
from pi_memory._workspace.state import State


class MarkdownFile(NamedTuple):
    """One file of a scope."""

    scope: str
    name: str

    @property
    def path(self) -> str:
        """Relative to the memory folder or, for a team's file, to the repository."""
        if is_team(self.scope):
            return f"{TEAM_FOLDER}/{self.name}"
        return f"projects/{self.scope}/{self.name}" if self.scope else self.name


class SeenFiles:
    """Owns the table of files as last seen. Hold the write lock to call `put`."""

    def __init__(self, folder: Folder, state: State) -> None:
        self._folder, self._state = folder, state

    def changed(self, scopes: Iterable[str]) -> dict[MarkdownFile, str]:
        """The text of each file that is not as last seen; empty for one that is gone.

        `scopes` are all that exist. A file that cannot be read, or whose link is broken, does not count.
        """
        rows = self._state.select("SELECT scope, name, stamp, digest FROM seen_files", ())
        known = {_file(scope, name): (stamp, digest) for scope, name, stamp, digest in rows}
        found, confirmed = {}, []
        for file, stamp in self._stamps(scopes, known):
            old_stamp, old_digest = known.get(file, ("", _digest("")))
            if str(stamp) == old_stamp:
                continue
            # File times tick coarsely, so a file this young may change again and keep its stamp.
            settled = stamp and abs(time.time_ns() - stamp[0]) > SAVE_SECONDS * 1e9
            with suppress(PiMemoryError, OSError):
                text = files.read_text(self._folder.root / file.path)
                if "\0" in text[:4]:
                    continue  # UTF-16
                if _digest(text) != old_digest:
                    found[file] = text
                elif settled and file in known:
                    confirmed.append((str(stamp), *_key(file), old_digest))
        if confirmed:
            with self._state.transaction() as database:
                update = "UPDATE seen_files SET stamp = ? WHERE scope = ? AND name = ? AND digest = ?"
                database.executemany(update, confirmed)
        return found

    def has_text(self, file: MarkdownFile, text: str) -> bool:
        """Whether the file was last seen with exactly this text."""
        rows = self._state.select("SELECT digest FROM seen_files WHERE scope = ? AND name = ?", _key(file))
        return rows[0][0] == _digest(text) if rows else not text

    def all(self) -> list[MarkdownFile]:
        """Every file that has been seen."""
        return [_file(*row) for row in self._state.select("SELECT scope, name FROM seen_files", ())]

    def entries(self, file: MarkdownFile) -> list[Snapshot]:
        """The file's entries as last seen."""
        rows = self._state.select("SELECT entries FROM seen_files WHERE scope = ? AND name = ?", _key(file))
        return msgspec.json.decode(rows[0][0], type=list[Snapshot]) if rows else []

    def put(self, file: MarkdownFile, text: str, entries: list[Snapshot]) -> None:
        """Note that the file has this text, which holds these entries. No text means that it is gone."""
        with self._state.transaction() as database:
            if text:
                row = *_key(file), _digest(text), msgspec.json.encode(entries)
                database.execute("REPLACE INTO seen_files VALUES (?, ?, '', ?, ?)", row)
            else:
                database.execute("DELETE FROM seen_files WHERE scope = ? AND name = ?", _key(file))

    def _stamps(
        self, scopes: Iterable[str], known: Iterable[MarkdownFile]
    ) -> Iterator[tuple[MarkdownFile, files.Stamp]]:
        present = (MarkdownFile(s, name) for s in scopes for name in markdown_names(self._folder.scope(s)))
        root = f"{self._folder.root}{os.sep}"
        for file in sorted({*present, *known}):
            if stamp := files.stamp(root + file.path):
                yield file, stamp
            elif not any(
                map(
                    _is_broken_link, (self._folder.root / file.path, *(self._folder.root / file.path).parents)
                )
            ):
                yield file, None


def snapshots(document: Document) -> list[Snapshot]:
    """A file's entries as history would keep them, each typed bullet with its place."""
    return [
        snapshot(item.entry)
        | ({"place": msgspec.to_builtins(splicing.place_of(document, item))} if item.entry.typed else {})
        for item in document.items
    ]


def _is_broken_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _key(file: MarkdownFile) -> tuple[bytes, bytes]:
    return os.fsencode(file.scope), os.fsencode(file.name)


def _file(scope: bytes, name: bytes) -> MarkdownFile:
    return MarkdownFile(os.fsdecode(scope), os.fsdecode(name))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
