"""Merge the files of cues, line by line.

The first release passes over these files, and leaves them in the repository. What it does to an entry, a
purge or a move, reaches the entry's cues at the next sync of a newer machine.
"""

from collections.abc import Iterable

from pi_memory._entries import cues
from pi_memory._entries.cues import CueKey, CueLine
from pi_memory._entries.model import Entry
from pi_memory._sync import tree
from pi_memory._sync.threeway import Sides
from pi_memory._sync.tree import Tree


def merge_file(contents: Sides[bytes]) -> bytes:
    """One file with the changes of both sides. A purge erases its entry's lines afterwards.

    A file that is missing on one side drops nothing. Where both set an entry's cues, the user's win.
    """
    if contents.ours and contents.theirs in (contents.base, b""):
        return contents.ours
    base, ours, theirs = contents._replace(ours=contents.ours or contents.base).map(_by_key)
    merged = {}
    for key in {**theirs, **ours}:
        versions = Sides(base.get(key), ours.get(key), theirs.get(key))
        line = versions.pick()
        if versions.diverged and versions.ours and (not line or versions.ours.by_user > line.by_user):
            line = versions.ours
        if line:
            merged[key] = line
    return contents.theirs if merged == theirs else cues.encode(merged.values())


def after_moves(files: Tree, before: Iterable[Entry], live: Iterable[Entry]) -> dict[str, bytes]:
    """The files that must gain lines, because an entry has moved to their scope without its cues."""
    was_in = {entry.id: entry.project_id for entry in before}
    moved = [entry for entry in live if was_in.get(entry.id, entry.project_id) != entry.project_id]
    scopes = {scope for entry in moved for scope in (entry.project_id, was_in[entry.id])}
    lines = {scope: _by_key(files.get(_path(scope), b"")) for scope in scopes}
    gaining = set()
    for entry in moved:
        key = cues.key_of(entry)
        if key not in lines[entry.project_id] and (line := lines[was_in[entry.id]].get(key)):
            lines[entry.project_id][key] = line
            gaining.add(entry.project_id)
    return {_path(scope): cues.encode(lines[scope].values()) for scope in gaining}


def _path(scope: str) -> str:
    return tree.path_in(scope, cues.FILE_NAME)


def _by_key(content: bytes) -> dict[CueKey, CueLine]:
    return {line.key: line for line in cues.parse(content.splitlines())}
