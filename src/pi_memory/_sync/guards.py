"""Checks that stop a sync: a secret that would be sent, and a file that was deleted or emptied."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import msgspec

from pi_memory._entries import markdown
from pi_memory._entries.history import HAND
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask, scan
from pi_memory._sync import history, topics, tree
from pi_memory._sync.merge import REMOTE
from pi_memory._sync.scopes import ScopeReader
from pi_memory._sync.tree import LEDGER, Tree
from pi_memory._workspace.folder import Folder

# A save recreates a deleted file. So a file that exists also counts as lost, if all of this many are gone.
_MIN_SUSPECT_LOSS = 5
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_OUR_COMMENT = re.compile(
    r" ?<!-- id:[0-9a-f]{12}(?: user)? ts:[\d:.T-]{1,30}(?: verbatim)?(?: under-lead-in)? -->"
)


def lost_files(folder: Folder, base: Tree, ours: Tree) -> dict[str, int]:
    """The files that lost all their entries or topics, though no command removed them, with the count."""
    paths = [path for path in base if base[path] != ours.get(path)]
    scopes = {tree.scope_of(path) for path in paths if tree.is_markdown(path)}
    reader, here = ScopeReader(folder), f"{folder.root}/"
    then = {
        tree.path_in(scope, name): {entry.id for entry in entries}
        for scope, version in reader.read(base, scopes, REMOTE).items()
        for name, entries in version.files.items()
    }
    now = {id_ for version in reader.read(ours, scopes, here).values() for id_ in version.by_id}
    then[LEDGER] = set(topics.read_rows(base, REMOTE))
    now.update(topics.read_rows(ours, here))
    explained = {
        change.id
        for change in history.unshared_changes(ours, base)
        if change.after is None and change.who != HAND.who
    }
    found = {}
    for path in paths:
        had = then.get(path, set())
        lost = had - now - explained
        if lost and (
            not ours.get(path, b"").strip() or (had.isdisjoint(now) and len(lost) >= _MIN_SUSPECT_LOSS)
        ):
            found[path] = len(lost)
    return found


def refuse_secrets(folder: Folder, local: Tree, theirs: Tree) -> None:
    """Raise `PiMemoryError`, naming file and line, if a line that the remote lacks holds a secret."""
    secret_in = cache(lambda text: scan(text).kinds)
    for path, content in local.items():
        if content == theirs.get(path):
            continue
        sent = set(theirs.get(path, b"").splitlines())
        lines = ["" if line in sent else line.decode(errors="replace") for line in content.splitlines()]
        for number, text in _markdown_to_scan(lines) if tree.is_markdown(path) else _json_strings(lines):
            if kinds := secret_in(text):
                raise PiMemoryError(
                    f"Nothing was sent: {folder.root / path}, line {number}, holds a secret ({kinds[0]}). "
                    "Take it out and sync again."
                )


def _markdown_to_scan(lines: list[str]) -> Iterator[tuple[int, str]]:
    """If masking would alter a line, its number and the whole text: a secret may span lines."""
    lines = [_OUR_COMMENT.sub("", line).removeprefix(markdown.BOM) for line in lines]
    text = "\n".join(lines)
    for number, (line, masked) in enumerate(zip(lines, mask(text).split("\n"), strict=False), 1):
        if line != masked:
            yield number, text
            return


def _json_strings(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each JSON string in these lines, with its line's number."""
    for number, line in enumerate(lines, 1):
        for literal in _STRING.findall(line):
            with suppress(ValueError):
                yield number, msgspec.json.decode(literal, type=str)
