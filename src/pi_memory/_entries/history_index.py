"""An index of history's lines in the state database, so that no request has to read all of history.

It holds where each line is, and none of its text. It follows the files by their stamps: of a file that
has only grown it reads the new lines, and any other changed file it reads again.
"""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from pi_memory._entries import history_files
from pi_memory._workspace import files
from pi_memory._workspace.state import State

_CHUNK_BYTES = 2**20
"""A large file is indexed in transactions of this size, so that other users of the database get a turn."""
_READ_TRIES = 5

Stamps = dict[str, str]
"""The stamp of each history file, by name."""


class _Keys(msgspec.Struct, gc=False):
    """The fields of a line that are searched by."""

    id: str
    op: str
    step: str = ""
    at: str = ""
    who: str = ""
    device: str = ""
    undoes: str = ""
    order: int = 0


class _IndexedPart(NamedTuple):
    """How much of one file is indexed."""

    stamp: str = ""
    """Empty until the end of the file has been reached."""
    size: int = 0
    checksum: int = 0
    """Of the first `size` bytes."""
    last_order: int = 0


_decoder = msgspec.json.Decoder(_Keys)


class HistoryIndex:
    """Finds lines of history by their fields. Any thread may use it, and it takes no file lock."""

    def __init__(self, folder: Path, state: State) -> None:
        self._folder, self._state = folder, state

    def stamps(self) -> Stamps:
        """A value that changes whenever history does."""
        prefix = f"{self._folder}{os.sep}"
        return {name: str(files.stamp(prefix + name)) for name in history_files.names(self._folder)}

    def last_order(self) -> int:
        """The highest place of any line."""
        self.update()
        return max(
            (row[0] or 0 for row in self._select("SELECT max(last_order) FROM history_files")), default=0
        )

    def lines(self, condition: str, *parameters: object, limit: int = -1) -> list[bytes]:
        """The lines that meet an SQL condition on `history_lines`, oldest first; with `limit`, the last."""
        query = (
            f"SELECT file, start, length FROM history_lines WHERE {condition} "
            "ORDER BY place DESC, file DESC, start DESC LIMIT ?"
        )
        for _ in range(_READ_TRIES):
            stamps = self.update()
            found = self._read(self._select(query, *parameters, limit)[::-1]) if stamps else []
            # A purge or a sync in another process moves lines within their file.
            if not found or self.stamps() == stamps:
                break
        return found

    def _select(self, query: str, *parameters: object) -> list[Any]:
        return self._state.select(query, parameters)

    def _read(self, rows: Sequence[tuple[str, int, int]]) -> list[bytes]:
        found = []
        for name, in_file in groupby(rows, lambda row: row[0]):
            with suppress(FileNotFoundError), open(self._folder / name, "rb") as file:
                for _, start, length in in_file:
                    file.seek(start)
                    found.append(file.read(length))
        return found

    def update(self) -> Stamps:
        """Bring the index up to date, and return the stamps that the files had just before."""
        stamps = self.stamps()
        indexed = dict(self._select("SELECT name, stamp FROM history_files"))
        for name in indexed.keys() - stamps.keys():
            with self._state.transaction() as database:
                database.execute("DELETE FROM history_lines WHERE file = ?", (name,))
                database.execute("DELETE FROM history_files WHERE name = ?", (name,))
        for name, stamp in stamps.items():
            with suppress(FileNotFoundError):
                while indexed.get(name) != stamp and not self._index_file(name):
                    pass
        return stamps

    def _index_file(self, name: str) -> bool:
        """Index what is new in one file. False if another thread or process got in between."""
        stored, stamp = self._progress(name), str(files.stamp(self._folder / name))
        with open(self._folder / name, "rb") as file:
            if stored.size and _checksum(file, stored.size) == stored.checksum:
                progress = stored._replace(stamp="")
            else:
                progress = _IndexedPart(last_order=self._last_order_before(name))
            file.seek(progress.size)
            while not progress.stamp:
                start, lines = progress.size, file.readlines(_CHUNK_BYTES)
                rows, progress = _rows(name, lines, progress)
                if progress.size - start < _CHUNK_BYTES:
                    progress = progress._replace(stamp=stamp)
                with self._state.transaction() as database:
                    if self._progress(name) != stored:
                        return False
                    database.execute("DELETE FROM history_lines WHERE file = ? AND start >= ?", (name, start))
                    database.executemany("INSERT INTO history_lines VALUES (?,?,?,?,?,?,?,?,?,?)", rows)
                    database.execute("REPLACE INTO history_files VALUES (?,?,?,?,?)", (name, *progress))
                stored = progress
        return True

    def _progress(self, name: str) -> _IndexedPart:
        rows = self._select(
            "SELECT stamp, size, checksum, last_order FROM history_files WHERE name = ?", name
        )
        return _IndexedPart(*rows[0]) if rows else _IndexedPart()

    def _last_order_before(self, name: str) -> int:
        """The highest place in the files that the same device wrote before this one."""
        query = "SELECT max(last_order) FROM history_files WHERE name >= ? AND name < ?"
        rows = self._select(query, f"{history_files.device_of(name)}.", name)
        return (rows[0][0] or 0) if rows else 0


def _rows(
    name: str, lines: Sequence[bytes], progress: _IndexedPart
) -> tuple[list[tuple[object, ...]], _IndexedPart]:
    """The index rows for the next lines of a file, and the progress after them."""
    rows: list[tuple[object, ...]] = []
    _, start, checksum, last_order = progress
    for line in lines:
        try:
            keys = _decoder.decode(line)
        except (ValueError, RecursionError):
            pass
        else:
            place = history_files.order_of(keys.order, keys.at, last_order)
            last_order = max(last_order, place)
            fields = keys.id, keys.step, keys.op, keys.who, keys.device, keys.undoes
            rows.append((name, start, len(line), place, *fields))
        if not line.endswith(b"\n"):
            break  # it may still be being written, so it is read again next time
        start, checksum = start + len(line), zlib.crc32(line, checksum)
    return rows, _IndexedPart("", start, checksum, last_order)


def _checksum(file: BinaryIO, size: int) -> int:
    checksum = 0
    while size and (chunk := file.read(min(size, _CHUNK_BYTES))):
        size, checksum = size - len(chunk), zlib.crc32(chunk, checksum)
    return checksum
