"""Put edits that were made to the Markdown by hand into history, and tell the user what they removed.

An editor that saves an old copy of a file drops all that was written since, and nobody means it to. So
what a save removed or set back is one step, which can be undone without losing what the same save typed.
What it edited is another. A bullet that was merely added needs no record.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from pi_memory._entries import markdown
from pi_memory._entries.differences import Difference, compare, meaning
from pi_memory._entries.history import HAND, Change, History, Snapshot, versions
from pi_memory._entries.markdown import Document
from pi_memory._entries.model import new_id
from pi_memory._entries.purged import Purges
from pi_memory._entries.rewrite import wait_for_save
from pi_memory._entries.seen import MarkdownFile, SeenFiles, snapshots
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.state import State, digest

_NOTICES_KEPT = 20
_REPAIRS_KEPT = 1_000_000
_FILES_NAMED = 3


class Repair(NamedTuple):
    """Something that a hand edit calls for, and that has yet to be written to the Markdown."""

    scope: str
    protect: str = ""
    """The id of an entry to mark `[user]`."""
    erase: str = ""
    """Or else the digest of the masked text of a purged entry, whose line is to go."""


class HandNotice(msgspec.Struct, frozen=True):
    """What the user is told about a hand edit. It holds no entry's text."""

    message: str
    step: str = ""
    """The step that `undo` takes to put it right, if any."""
    told: bool = False


class HandEdits:
    """Finds hand edits and records them. It owns the files as last seen, and the repairs and notices."""

    def __init__(self, folder: Folder, history: History, state: State) -> None:
        self._seen = SeenFiles(folder, state)
        self._root, self._history, self._state = folder.root, history, state
        self._repairs = state.records("repairs", Repair, keep=_REPAIRS_KEPT)
        self._notices = state.records("hand-notices", HandNotice, keep=_NOTICES_KEPT)

    def any_file_changed(self, scopes: Sequence[str]) -> bool:
        """Whether `record_changed_files` has work to do. This takes no lock."""
        return bool(self._seen.changed(scopes))

    def note_written(self, file: MarkdownFile, document: Document) -> None:
        """Note that the store has written a file, so that it does not pass for edited."""
        self._seen.put(file, document.text, snapshots(document))

    def has_seen(self, file: MarkdownFile, text: str) -> bool:
        """Whether history accounts for the file having this text, so that no hand edit is hidden in it."""
        return self._seen.has_text(file, text)

    def note_synced(self, file: MarkdownFile, text: str) -> None:
        """Note that sync has written a file, so that it does not pass for edited. Hold the write lock."""
        entries = snapshots(markdown.parse(text, file.scope, file.path))
        purges = Purges(self._history)
        for entry in entries:
            if _is_purged(entry, purges):
                self._call_for(Repair(file.scope, erase=digest(entry["text"])))
        self._seen.put(file, text, entries)

    def record_changed_files(self, scopes: Sequence[str]) -> None:
        """Record how the files of all scopes differ from when they were last seen. Hold the write lock."""
        if not (texts := self._seen.changed(scopes)):
            return
        now = {file: snapshots(markdown.parse(text, file.scope, file.path)) for file, text in texts.items()}
        old = [entry for file in texts for entry in self._seen.entries(file)]
        differences = compare(old, [entry for entries in now.values() for entry in entries])
        if any(difference.before for difference in differences):
            wait_for_save([self._root / file.path for file in texts])
            if self._seen.changed(scopes) != texts:
                return  # a file was caught in the middle of being saved
            differences = self._without_removed_copies(differences, now)
        self.record(differences)
        with self._state.transaction():
            for file, text in texts.items():
                self._seen.put(file, text, now[file])

    def record(self, differences: Sequence[Difference], where: str = "") -> None:
        """Record what history does not explain already. Hold the write lock.

        `where` says where the edits were made, if not on this machine.
        """
        purges, past = Purges(self._history), self._changes_by_id(differences)
        # At the first look every entry seems new, and one that only reads like a purged one may be meant.
        by_text = bool(self._seen.all())
        edited: list[Change] = []
        lost: list[Change] = []
        for before, after in differences:
            entry = after or before or {}
            earlier = past[entry["id"]]
            if _is_explained(before, after, earlier):
                continue
            if after and _is_purged(after, purges, by_text=by_text):
                self._call_for(Repair(after["project_id"], erase=digest(after["text"])))
            elif before and _is_purged(before, purges):
                continue
            elif not after:
                lost.append(Change(id=entry["id"], op="remove", before=before))
            elif not before:
                if earlier and not earlier[-1].after:  # it had been removed
                    (edited if after["typed"] else lost).append(Change(id=entry["id"], op="add", after=after))
            elif _is_set_back(before, after, earlier):
                lost.append(Change(id=entry["id"], op="edit", before=before, after=after))
            else:
                if _has_users_words(before, after, earlier):
                    self._call_for(Repair(after["project_id"], protect=after["id"]))
                    after = after | {"user": True}
                if meaning(before) != meaning(after):
                    edited.append(Change(id=entry["id"], op="edit", before=before, after=after))
        self._history.record(HAND, f"edited in {_files_of(edited)}{where}", edited, step=new_id())
        if lost:
            why = f"removed or set back in {_files_of(lost)}{where}"
            self._history.record(HAND, why, lost, step=(step := new_id()))
            self.tell(_loss_message(lost, where, step), step)

    def repairs(self) -> list[Repair]:
        """The repairs that have yet to be made."""
        return list(self._repairs.all().values())

    def repaired(self, repairs: Iterable[Repair]) -> None:
        """Note that these were made."""
        self._repairs.delete(digest(*repair) for repair in repairs)

    def tell(self, message: str, step: str = "") -> None:
        """Keep a message for the next command or session."""
        self._notices.put(new_id(), HandNotice(message, step))

    def take_untold(self) -> list[str]:
        """The messages that the user has not had. They now count as told."""
        if all(notice.told for notice in self._notices.all().values()):
            return []
        with self._state.transaction():
            untold = {key: notice for key, notice in self._notices.all().items() if not notice.told}
            for key, notice in untold.items():
                self._notices.put(key, msgspec.structs.replace(notice, told=True))
        return self._still_true(untold.values())

    def latest(self) -> str:
        """The latest message about a step that has not been undone, for `status`; empty if there is none."""
        messages = self._still_true(notice for notice in self._notices.all().values() if notice.step)
        return messages[-1] if messages else ""

    def _without_removed_copies(
        self, differences: list[Difference], now: Mapping[MarkdownFile, list[Snapshot]]
    ) -> list[Difference]:
        """Removing one of two copies of a line, or a conflicted copy of a file, loses no entry."""
        scopes = {before["project_id"] for before, after in differences if before and not after}
        in_scopes = (file for file in {*self._seen.all(), *now} if file.scope in scopes)
        remaining = (now[file] if file in now else self._seen.entries(file) for file in in_scopes)
        live = {_copy_key(entry) for entries in remaining for entry in entries}
        return [d for d in differences if d.after or _copy_key(d.before or {}) not in live]

    def _call_for(self, repair: Repair) -> None:
        self._repairs.put(digest(*repair), repair)

    def _still_true(self, notices: Iterable[HandNotice]) -> list[str]:
        undone = self._history.undone_steps() if (notices := list(notices)) else set()
        return [notice.message for notice in notices if notice.step not in undone]

    def _changes_by_id(self, differences: Sequence[Difference]) -> Mapping[str, list[Change]]:
        found = defaultdict(list)
        for change in self._history.changes_to(
            (after or before or {})["id"] for before, after in differences
        ):
            if change.op in ("add", "edit", "remove", "forget"):
                found[change.id].append(change)
        return found


def _copy_key(entry: Snapshot) -> Hashable:
    """What copies of one line share. One text typed under two headings is two facts with one id."""
    return entry["id"], meaning(entry), entry["typed"] and entry.get("context")


def _is_purged(entry: Snapshot, purges: Purges, *, by_text: bool = False) -> bool:
    return purges.covers(entry["id"], entry["project_id"], entry["text"], by_text=by_text)


def _is_explained(before: Snapshot | None, after: Snapshot | None, earlier: Sequence[Change]) -> bool:
    """Whether a command did this: one of the first release, or one that was killed just after its write."""
    if not earlier or earlier[-1].who == HAND.who or meaning(earlier[-1].after) != meaning(after):
        return False
    return bool(after) or meaning(earlier[-1].before) == meaning(before)


def _is_set_back(before: Snapshot, after: Snapshot, earlier: Sequence[Change]) -> bool:
    """Whether this is an older copy of the line. Someone who retypes its words leaves its time alone."""
    is_old_wording = any(version.text == after["text"] for version in versions(earlier))
    return is_old_wording and before["timestamp"] != after["timestamp"]


def _has_users_words(before: Snapshot, after: Snapshot, earlier: Sequence[Change]) -> bool:
    """Whether an entry that is not protected has words that the user typed."""
    if after["user"] or after["typed"]:
        return False
    # An editor that was open all along saves the user's words again, without the mark that we gave them.
    return bool(before["text"].split() != after["text"].split()) or any(
        change.who == HAND.who and (change.before or {}).get("text") != after["text"] == change.after["text"]
        for change in earlier
        if change.op == "edit" and change.after and change.after.get("user")
    )


def _files_of(changes: Sequence[Change]) -> str:
    paths = sorted({(change.before or change.after or {})["file"] for change in changes})
    more = f" and {len(paths) - _FILES_NAMED:,} more files" if len(paths) > _FILES_NAMED else ""
    return ", ".join(paths[:_FILES_NAMED]) + more


def _loss_message(lost: Sequence[Change], where: str, step: str) -> str:
    did = {
        "remove": "removed {}",
        "edit": "set {} back to older words",
        "add": "brought back {} removed before",
    }
    counts = {op: sum(change.op == op for change in lost) for op in did}
    parts = [did[op].format(entry_count(count)) for op, count in counts.items() if count]
    return (
        f"An edit by hand{where} {' and '.join(parts)} ({_files_of(lost)}). "
        f"If that was not meant, as when an editor saves an old copy, run `pi-memory undo {step}`."
    )


def entry_count(count: int) -> str:
    """A number of entries in words: "1 entry" or "8 entries"."""
    return "1 entry" if count == 1 else f"{count:,} entries"
