"""Merge the local files with the remote's. Nothing here writes to the disk."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pi_memory._entries.differences import Difference, compare
from pi_memory._entries.history import HAND, Change, History, Snapshot, versions
from pi_memory._entries.model import Entry
from pi_memory._entries.purged import Purges
from pi_memory._entries.seen import snapshots
from pi_memory._entries.store import Store
from pi_memory._sync import cues, entries, history, layout, topics, tree
from pi_memory._sync.scopes import ScopeReader, ScopeVersion
from pi_memory._sync.threeway import Sides
from pi_memory._sync.tree import LEDGER, Tree
from pi_memory._topics import changes as topic_changes
from pi_memory._workspace.project_file import ProjectFile

REMOTE = "the remote's "
"""What an error message puts before the path of a file on the remote."""


class MergeResult(NamedTuple):
    """The merged files, and what else the merge found."""

    files: Tree
    """What the local files are to hold."""
    notes: list[Change]
    """Changes that the merge itself made, for history."""
    by_hand: list[Difference]
    """Edits by hand on a machine that did not record them, because it runs the first release."""
    purged_ids: list[str]
    purged_texts: list[str]
    received: int
    """Entries and topics that change here."""
    sent: int
    """Those that change on the remote."""


def merge(store: Store, sides: Sides[Tree], restoring: Collection[str] = ()) -> MergeResult:
    """Merge entries, topics, history, cues and project files.

    The sides may leave out history files that all three share. `restoring` names lost files whose entries are
    to come back. Raises `PiMemoryError` if a file of either side cannot be read.
    """
    folder = store.folder
    paths = sorted({*sides.base, *sides.ours, *sides.theirs})
    changed = [path for path in paths if sides.ours.get(path) != sides.theirs.get(path)]
    scopes = {tree.scope_of(path) for path in changed if tree.is_markdown(path)}
    where = Sides(REMOTE, f"{folder.root}/", REMOTE)
    our_changes, their_changes = (
        history.unshared_changes(sides.ours, sides.theirs),
        history.unshared_changes(sides.theirs, sides.ours),
    )
    our_changes = [
        c for c in our_changes if c.who != HAND.who or (c.before or {}).get("file") not in restoring
    ]
    if any(change.op == "purge" for change in (*our_changes, *their_changes)):
        scopes = {tree.scope_of(path) for path in paths}  # whether its id is live again must be known

    reader = ScopeReader(folder)
    scopes_of = Sides(*(reader.read(side, scopes, name) for side, name in zip(sides, where, strict=True)))
    entries_of = scopes_of.map(_entries)
    merged = entries.merge(entries_of, our_changes, their_changes)
    # A machine on the first release lets a purged entry come back, and may then quote it in its history.
    purged = merged.purged | (Purges(store.history).ids & {entry.id for entry in versions(their_changes)})
    texts = _every_wording(purged, store.history, sides, entries_of) if purged else []

    files = {p: c for p, c in sides.ours.items() if not tree.is_markdown(p) or tree.scope_of(p) not in scopes}
    live: dict[str, list[Entry]] = {scope: [] for scope in scopes}
    for entry in merged.live:
        live[entry.project_id].append(entry)
    for scope in scopes:
        documents = layout.arrange(folder, scope, Sides(*(side[scope] for side in scopes_of)), live[scope])
        files |= {tree.path_in(scope, name): document.text.encode() for name, document in documents.items()}

    rows = Sides(*(topics.read_rows(side, name) for side, name in zip(sides, where, strict=True)))
    # A machine on the first release keeps a purged topic that it has worked on meanwhile, and its history.
    arriving = {*rows.ours, *rows.theirs, *(change.id for change in (*our_changes, *their_changes))}
    purged_topics = topic_changes.purged_ids([*store.history.purges(), *their_changes]) & arriving
    ledger = topics.merge(rows, texts, purged_topics)
    if list(ledger.items()) != list(rows.ours.items()) or (LEDGER in sides.theirs and LEDGER not in files):
        files[LEDGER] = topics.encode(sides.ours.get(LEDGER, b""), ledger)

    used = {tree.scope_of(path) for path in files if tree.is_markdown(path)}
    for path in changed:
        contents = Sides(*(side.get(path, b"") for side in sides))
        if tree.is_history(path):
            files[path] = history.merge_file(contents)
        elif tree.is_cues(path):
            files[path] = cues.merge_file(contents)
        elif tree.is_project_file(path):
            files[path] = _merge_project_file(contents, tree.scope_of(path) in used)
            if not files[path]:
                del files[path]
    files |= cues.after_moves(files, entries_of.ours, merged.live)

    result = _by_id(merged.live)
    received = _count_differences(_by_id(entries_of.ours), result) + _count_differences(rows.ours, ledger)
    sent = _count_differences(_by_id(entries_of.theirs), result) + _count_differences(rows.theirs, ledger)
    by_hand = _unrecorded_edits(scopes_of, [*their_changes, *merged.notes], merged.live)
    return MergeResult(files, merged.notes, by_hand, sorted(purged | purged_topics), texts, received, sent)


def _entries(scopes: Mapping[str, ScopeVersion]) -> Sequence[Entry]:
    return [entry for scope in sorted(scopes) for entry in scopes[scope].by_id.values()]


def _unrecorded_edits(
    scopes_of: Sides[dict[str, ScopeVersion]], recorded: Sequence[Change], live: Sequence[Entry]
) -> list[Difference]:
    """The remote's removals and edits that took effect, and that no change in its history accounts for."""

    def in_changed_files(
        side: Mapping[str, ScopeVersion], other: Mapping[str, ScopeVersion]
    ) -> list[Snapshot]:
        documents = ((scope, *item) for scope in side for item in side[scope].documents.items())
        changed = (
            document
            for scope, name, document in documents
            if document is not other[scope].documents.get(name)
        )
        return [
            entry for document in changed for entry in snapshots(document) if entry["id"] not in explained
        ]

    explained = {change.id for change in recorded} | {entry.id for entry in versions(recorded)}
    base, ours, theirs = scopes_of
    had = {entry.id for entry in _entries(ours)}
    text_of = {entry.id: entry.text for entry in live}
    return [
        Difference(before, after)
        for before, after in compare(in_changed_files(base, theirs), in_changed_files(theirs, base))
        if before
        and before["id"] in had
        and (text_of.get(after["id"]) == after["text"] if after else before["id"] not in text_of)
    ]


def _every_wording(
    ids: Collection[str], local: History, sides: Sides[Tree], entries_of: Sides[Sequence[Entry]]
) -> list[str]:
    """Every wording that these entries have had, longest first, so that none hides a part of another."""
    recorded = versions([*local.changes_to(ids), *history.changes_to(sides.theirs, ids)])
    found = {entry.text for side in (*entries_of, recorded) for entry in side if entry.id in ids}
    found |= {" ".join(text.split()) for text in found}  # as a topic or a log quotes it
    return sorted(found, key=lambda text: (-len(text), text))


def _merge_project_file(contents: Sides[bytes], used: bool) -> bytes:
    """A project.json with the changes of both sides. It lasts as long as the project has entries."""
    if contents.diverged:
        with suppress(ValueError, RecursionError):
            base, ours, theirs = (
                msgspec.json.decode(v.decode("utf-8-sig"), type=ProjectFile)
                for v in (contents.base or b"{}", contents.ours, contents.theirs)
            )
            return msgspec.json.format(msgspec.json.encode(theirs.merged(ours, base))) + b"\n"
    return contents.pick() or (contents.ours or contents.theirs if used else b"")


def _by_id(live: Sequence[Entry]) -> Mapping[str, object]:
    return {e.id: (e.text, e.context, e.section, e.project_id, e.user, e.done) for e in live}


def _count_differences(old: Mapping[str, object], new: Mapping[str, object]) -> int:
    return sum(old.get(key) != new.get(key) for key in {*old, *new})
