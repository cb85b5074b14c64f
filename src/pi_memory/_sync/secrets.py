"""Keep secrets off the remote.

A line that the user typed stops the sync, since they can take the secret out. What an earlier release stored
under rules that missed the secret is sent masked, and stays whole in the local files. To the merge, such a
masked stand-in on the remote reads as the local original, so that it never passes for an edit.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import msgspec

from pi_memory._entries import markdown, splicing
from pi_memory._entries.history import versions
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import REDACTED, mask, scan
from pi_memory._sync import topics, tree
from pi_memory._sync.tree import LEDGER, Tree

_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"')
_OUR_COMMENT = re.compile(
    r" ?<!-- id:[0-9a-f]{12}(?: user)? ts:[\d:.T-]{1,30}(?: verbatim)?(?: under-lead-in)? -->"
)
_MARK = REDACTED.encode()

_Swaps = dict[bytes, bytes]
"""What to put in place of a line of JSON, or of the lines of an entry."""


class SecretFilter:
    """Stands between the local files and the remote's during one sync."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._masked_string = cache(_masked_string)
        self.newly_masked: set[str] = set()
        """The Markdown files in which `masked` has put a stand-in that the remote lacked."""

    def masked(self, local: Tree, remote: Tree) -> Tree:
        """The local files as they may be sent. Lines that the remote has already are left alone.

        Raises `PiMemoryError`, naming file and line, for a secret that the user has to take out.
        """
        outgoing = dict(local)
        for path, content, sent in _changed_files(local, remote):
            stand_ins = self._stand_ins(path, content, sent)
            outgoing[path] = _swapped(path, content, stand_ins)
            if tree.is_markdown(path) and any(new not in remote.get(path, b"") for new in stand_ins.values()):
                self.newly_masked.add(path)
            if found := self._first_secret(path, outgoing[path], sent):
                raise PiMemoryError(
                    f"Nothing was sent: {self._store.folder.root / path}, line {found[0]}, holds a secret "
                    f"({found[1]}). Take it out and sync again."
                )
        return outgoing

    def unmasked(self, remote: Tree, local: Tree) -> Tree:
        """The remote's files, with each stand-in for something local turned back into its original."""
        marked = {path for path, content in remote.items() if content != local.get(path) and _MARK in content}
        if not marked:
            return remote
        if LEDGER in marked:
            local = topics.without_settings(local, self._store.folder)
        originals: _Swaps = {}
        for path, content, sent in _changed_files(local, remote):
            if path in marked or tree.is_markdown(path):  # an entry may have moved to another file
                originals |= {new: old for old, new in self._stand_ins(path, content, sent).items()}
        return {**remote, **{path: _swapped(path, remote[path], originals) for path in marked}}

    def _stand_ins(self, path: str, content: bytes, sent: set[bytes]) -> _Swaps:
        if tree.is_markdown(path):
            return self._entry_stand_ins(content, sent)
        if tree.is_project_file(path):
            return {}  # a masked remote would name another project
        unsent = (line for line in content.split(b"\n") if line not in sent)
        return {line: masked for line in unsent if (masked := self._masked_json(line)) != line}

    def _entry_stand_ins(self, content: bytes, sent: set[bytes]) -> _Swaps:
        """For the unsent entries whose secret is in history too, which shows that nobody typed it in."""
        document = markdown.parse(content.decode(errors="replace"))
        swaps = {}
        for item in document.items:
            lines = "".join(document.lines[item.start : item.end]).rstrip("\r\n").encode()
            text = item.entry.text
            if sent.issuperset(lines.splitlines()) or mask(text) == text:
                continue
            recorded = versions(self._store.history.changes_to([item.entry.id]))
            if any(version.text in (text, item.escaped_text) for version in recorded):
                masked = msgspec.structs.replace(item.entry, text=mask(text))
                swaps[lines] = "\n".join(splicing.replacement(document, item, masked)).encode()
        return swaps

    def _masked_json(self, line: bytes) -> bytes:
        return _STRING.sub(lambda found: self._masked_string(found[0]), line)

    def _first_secret(self, path: str, content: bytes, sent: set[bytes]) -> tuple[int, str] | None:
        """The line and kind of the first secret that is left in a file after its stand-ins are in place."""
        if path == LEDGER or tree.is_history(path):
            return None
        lines = [b"" if line in sent else line for line in content.splitlines()]
        if tree.is_project_file(path):
            numbers = (n for n, line in enumerate(lines, 1) if self._masked_json(line) != line)
            return next(((number, "in a project's name or remote") for number in numbers), None)
        # The text is scanned whole, since a secret may span lines.
        plain = [_OUR_COMMENT.sub("", line.decode(errors="replace")).lstrip(markdown.BOM) for line in lines]
        masked, kinds = scan("\n".join(plain))
        pairs = enumerate(zip(plain, masked.split("\n"), strict=False), 1)
        return next(((number, kinds[0]) for number, (old, new) in pairs if old != new), None)


def _changed_files(local: Tree, remote: Tree) -> Iterator[tuple[str, bytes, set[bytes]]]:
    """The path and content of each local file that differs, and the lines of it that count as sent."""

    @cache
    def markdown_lines(scope: str) -> set[bytes]:
        paths = (path for path in remote if tree.is_markdown(path) and tree.scope_of(path) == scope)
        return {line for path in paths for line in remote[path].splitlines()}

    for path, content in local.items():
        if content == remote.get(path):
            continue
        if tree.is_markdown(path):
            yield path, content, markdown_lines(tree.scope_of(path))
        else:
            yield path, content, set(remote.get(path, b"").splitlines())


def _swapped(path: str, content: bytes, swaps: _Swaps) -> bytes:
    if swaps and not tree.is_markdown(path):
        return b"\n".join(swaps.get(line, line) for line in content.split(b"\n"))
    for old, new in swaps.items():
        content = content.replace(old, new)
    return content


def _masked_string(literal: bytes) -> bytes:
    """A JSON string with its secrets masked; the same bytes if it has none."""
    with suppress(ValueError):
        text = msgspec.json.decode(literal, type=str)
        if (masked := mask(text)) != text:
            return msgspec.json.encode(masked)
    return literal
