"""Merge history files, and list the changes that one side has and the other lacks."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import accumulate

from pi_memory._entries import history_files
from pi_memory._entries.history import PURGED, Change, decode, decode_all
from pi_memory._sync import tree
from pi_memory._sync.threeway import Sides
from pi_memory._sync.tree import Tree
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

_Lines = dict[bytes, bytes]


def merge_file(sides: Sides[bytes]) -> bytes:
    """One history file with every change that either side has.

    Where a purge has erased text from one side's copy of a change, that copy wins.
    """
    if sides.theirs.startswith(sides.ours) and sides.ours.endswith(b"\n"):
        return sides.theirs
    base, ours, theirs = sides.map(_lines)
    here, there = _lines_missing_from(ours, theirs), _lines_missing_from(theirs, ours)
    mark, before = PURGED.encode(), set(base)
    swaps = {
        there[key]: line for key, line in here.items() if line.count(mark) > there.get(key, line).count(mark)
    }
    new = [line for key, line in here.items() if key not in there]
    # A purge drops a torn line that it cannot blank, and that line must not come back.
    dropped = {line for line in (*new, *there.values()) if line in before and not decode(line)}
    return b"".join(swaps.get(line, line) + b"\n" for line in (*theirs, *new) if line not in dropped)


def split_oversize(folder: Folder, remote_content: Callable[[str], bytes]) -> None:
    """Move the end of each history file that is too large to sync into files of the usual size.

    The first release wrote one file a machine, and refuses any above 64 MB. Lines that the remote has stay
    where they are: a machine on that release would put them back. Hold the write lock.
    """
    for path in filter(tree.is_history, tree.paths(folder)):
        files.refuse_broken_link(file := folder.root / path)
        if file.stat().st_size <= files.MAX_FILE_BYTES:
            continue
        lines, sent = _lines(file.read_bytes()), _lines(remote_content(path))
        known = _lines_missing_from(sent, lines)
        unsent = {line for key, line in _lines_missing_from(lines, sent).items() if key not in known}
        last_sent = max((at for at, line in enumerate(lines) if line not in unsent), default=-1)
        sizes = list(accumulate(len(line) + 1 for line in lines))
        # Half the limit, for the sake of machines that had the file from an earlier remote.
        cut = max(last_sent + 1, bisect_right(sizes, files.MAX_FILE_BYTES // 2))
        for number, batch in enumerate(history_files.batches(lines[cut:]), 1):
            part = file.with_name(history_files.part_name(file.name, number))
            files.write(part, merge_file(Sides(b"", batch, part.read_bytes())) if part.exists() else batch)
        files.write(file, b"".join(line + b"\n" for line in lines[:cut]))


def unshared_changes(side: Tree, other: Tree) -> list[Change]:
    """The changes in the history of `side` that are not in that of `other`."""
    found: list[Change] = []
    for path in filter(tree.is_history, side):
        if side[path] != other.get(path):
            ours, theirs = _lines(side[path]), _lines(other.get(path, b""))
            known = _lines_missing_from(theirs, ours)
            found += decode_all(
                line for key, line in _lines_missing_from(ours, theirs).items() if key not in known
            )
    return found


def changes_to(side: Tree, ids: Iterable[str]) -> list[Change]:
    """Every change in the history of `side` to the entries with these ids."""
    wanted = set(ids)
    lines = (line for path in filter(tree.is_history, side) for line in _lines(side[path]))
    return [change for change in decode_all(lines) if change.kind == "entry" and change.id in wanted]


def _lines(content: bytes) -> list[bytes]:
    return [line for line in content.split(b"\n") if line]


def _lines_missing_from(lines: list[bytes], other: list[bytes]) -> _Lines:
    """The lines that `other` lacks, each under a key that stays the same when a purge erases its text."""
    shared, seen, keyed = set(other), Counter[str](), _Lines()
    for line in lines:
        if line in shared:
            continue
        if change := decode(line):
            seen[name := f"{change.step} {change.at} {change.kind} {change.op} {change.id}"] += 1
            keyed[f"{name} {seen[name]}".encode()] = line
        else:
            keyed[line] = line
    return keyed
