"""Merge the local files with the remote's. Nothing here touches the disk."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pi_memory._entries.history import Change, restore
from pi_memory._entries.model import Entry
from pi_memory._sync import entries, history, layout, topics, tree
from pi_memory._sync.scopes import ScopeReader, ScopeVersion
from pi_memory._sync.threeway import Sides
from pi_memory._sync.tree import LEDGER, Tree
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project_file import ProjectFile

REMOTE = "the remote's "
"""What an error message puts before the path of a file on the remote."""


class MergeResult(NamedTuple):
    """The merged files, and what else the merge found."""

    files: Tree
    """What the local files are to hold."""
    notes: list[Change]
    """Changes that the merge itself made, for history."""
    purged_ids: list[str]
    purged_texts: list[str]
    received: int
    """Entries and topics that change here."""
    sent: int
    """Those that change on the remote."""


def merge(folder: Folder, sides: Sides[Tree]) -> MergeResult:
    """Merge entries, topics, history and project files.

    Raises `PiMemoryError` if a file of either side cannot be read.
    """
    paths = sorted({*sides.base, *sides.ours, *sides.theirs})
    changed = [path for path in paths if sides.ours.get(path) != sides.theirs.get(path)]
    scopes = {tree.scope_of(path) for path in changed if tree.is_markdown(path)}
    where = Sides(REMOTE, f"{folder.root}/", REMOTE)
    our_changes, their_changes = (
        history.unshared_changes(sides.ours, sides.theirs),
        history.unshared_changes(sides.theirs, sides.ours),
    )
    if any(change.op == "purge" for change in (*our_changes, *their_changes)):
        scopes = {tree.scope_of(path) for path in paths}  # whether its id is live again must be known

    reader = ScopeReader(folder)
    versions = Sides(*(reader.read(side, scopes, name) for side, name in zip(sides, where, strict=True)))
    entries_of = versions.map(_entries)
    merged = entries.merge(entries_of, our_changes, their_changes)
    texts = _every_wording(merged.purged, sides, entries_of) if merged.purged else []

    files = {p: c for p, c in sides.ours.items() if not tree.is_markdown(p) or tree.scope_of(p) not in scopes}
    live: dict[str, list[Entry]] = {scope: [] for scope in scopes}
    for entry in merged.live:
        live[entry.project_id].append(entry)
    for scope in scopes:
        documents = layout.arrange(folder, scope, Sides(*(side[scope] for side in versions)), live[scope])
        files |= {tree.path_in(scope, name): document.text.encode() for name, document in documents.items()}

    rows = Sides(*(topics.read_rows(side, name) for side, name in zip(sides, where, strict=True)))
    ledger = topics.merge(rows, texts)
    if list(ledger.items()) != list(rows.ours.items()) or (LEDGER in sides.theirs and LEDGER not in files):
        files[LEDGER] = topics.encode(sides.ours.get(LEDGER, b""), ledger)

    used = {tree.scope_of(path) for path in files if tree.is_markdown(path)}
    for path in changed:
        contents = Sides(*(side.get(path, b"") for side in sides))
        if tree.is_history(path):
            files[path] = history.merge_file(contents)
        elif tree.is_project_file(path):
            files[path] = _merge_project_file(contents, tree.scope_of(path) in used)
            if not files[path]:
                del files[path]

    result = _by_id(merged.live)
    received = _count_differences(_by_id(entries_of.ours), result) + _count_differences(rows.ours, ledger)
    sent = _count_differences(_by_id(entries_of.theirs), result) + _count_differences(rows.theirs, ledger)
    return MergeResult(files, merged.notes, sorted(merged.purged), texts, received, sent)


def _entries(versions: Mapping[str, ScopeVersion]) -> Sequence[Entry]:
    return [entry for scope in sorted(versions) for entry in versions[scope].by_id.values()]


def _every_wording(ids: Collection[str], sides: Sides[Tree], entries_of: Sides[Sequence[Entry]]) -> list[str]:
    """Every wording that these entries have had, longest first, so that none hides a part of another."""
    found = {entry.text for side in entries_of for entry in side if entry.id in ids}
    for side in (sides.ours, sides.theirs):
        for change in history.changes_to(side, ids):
            versions = filter(None, map(restore, (change.before, change.after)))
            found |= {version.text for version in versions if version.id in ids}
    found |= {" ".join(text.split()) for text in found}  # as a topic or a log quotes it
    return sorted(found, key=lambda text: (-len(text), text))


def _merge_project_file(versions: Sides[bytes], used: bool) -> bytes:
    """A project.json with the changes of both sides. It lasts as long as the project has entries."""
    if versions.diverged:
        with suppress(ValueError, RecursionError):
            base, ours, theirs = (
                msgspec.json.decode(v.decode("utf-8-sig"), type=ProjectFile)
                for v in (versions.base or b"{}", versions.ours, versions.theirs)
            )
            return msgspec.json.format(msgspec.json.encode(theirs.merged(ours, base))) + b"\n"
    return versions.pick() or (versions.ours or versions.theirs if used else b"")


def _by_id(live: Sequence[Entry]) -> Mapping[str, object]:
    return {e.id: (e.text, e.context, e.section, e.project_id, e.user, e.done) for e in live}


def _count_differences(old: Mapping[str, object], new: Mapping[str, object]) -> int:
    return sum(old.get(key) != new.get(key) for key in {*old, *new})
