"""Write a merge into the memory folder so that, after a kill at any point, the next sync can finish it.

The files and the base commit must move together: with the old base, what has just arrived would look
like our own addition, and with the new one, what has not yet arrived would look deleted.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_memory._entries import rewrite
from pi_memory._entries.differences import Difference
from pi_memory._entries.history import Change
from pi_memory._entries.model import Actor, new_id
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError
from pi_memory._sync import setup, tree
from pi_memory._sync.merge import MergeResult, merge
from pi_memory._sync.threeway import Sides
from pi_memory._sync.tree import Tree
from pi_memory._workspace import files

OnPurge = Callable[[Sequence[str], Sequence[str]], object]
"""Gets the ids and texts of purged entries, under the write lock. After a kill it may get them again."""
_TRIES = 5


class _FileWrite(msgspec.Struct, frozen=True):
    """One file that the merge changes. None stands for no file."""

    old: bytes | None
    new: bytes | None
    stamp: files.Stamp
    temporary: str
    """Where the new content waits. Its rename is the write, so while it is there, none has happened."""


class _Journal(msgspec.Struct, frozen=True):
    """All that is needed to finish writing a merge, stored before the first file is changed."""

    base: str
    digests: dict[str, str]
    writes: dict[str, _FileWrite] = {}
    notes: list[Change] = []
    purged_ids: list[str] = []
    purged_texts: list[str] = []
    step: str = ""
    """The step under which `notes` are recorded. It tells whether they have been."""
    by_hand: list[Difference] = []


class _StagedForSync(files.Staged):
    """A file's merged content, waiting beside it under a name that ends in `.sync`."""

    def __init__(self, path: Path, content: bytes) -> None:
        super().__init__(path, content)
        # A purge clears away every `.tmp` file, and the journal would take that for the write.
        self._temporary = self._temporary.rename(self._temporary.with_suffix(".sync"))
        self.temporary = str(self._temporary)


class MergeWriter:
    """Writes a merge into the memory folder through a journal. Hold the write lock around each call."""

    def __init__(self, store: Store, on_purge: OnPurge | None) -> None:
        self._store, self._folder, self._on_purge = store, store.folder, on_purge
        self._path = setup.state_folder(store.folder) / "journal"

    def apply(self, ours: Tree, merged: MergeResult, base: str, digests: dict[str, str]) -> None:
        """Turn the local files from `ours` into the merge, and make the remote's commit the new base.

        `digests` are those of that commit's files.
        """
        self._write(_Journal(base, digests, step=new_id(), by_hand=merged.by_hand), ours, merged)
        self._finish()

    def _finish(self) -> None:
        """Complete the journal, if there is one, keeping whatever was written to the files since."""
        for _ in range(_TRIES):
            if not self._path.exists():
                return
            journal = msgspec.msgpack.decode(self._path.read_bytes(), type=_Journal)
            pending = {
                path: write for path, write in journal.writes.items() if not self._is_done(path, write)
            }
            if not pending:
                self._close(journal)
                return
            ours = tree.read(
                self._folder, skip=set(filter(tree.is_history, tree.paths(self._folder))) - set(pending)
            )
            self._store.notice_hand_edits()
            old = {**ours, **{path: write.old for path, write in pending.items()}}
            new = {**ours, **{path: write.new for path, write in pending.items()}}
            base, theirs = ({p: c for p, c in side.items() if c is not None} for side in (old, new))
            self._write(journal, ours, merge(self._store, Sides(base, ours, theirs)))
        raise PiMemoryError("Not synced: another program keeps rewriting the memory files. Try again.")

    def recover(self) -> None:
        """Finish what a killed sync began, and delete its stray copies, which a purge would not reach."""
        self._finish()
        strays = list(setup.state_folder(self._folder).glob(".*.tmp"))
        for place in ("", "history/", "projects/*/"):
            for pattern in (f"{place}.*.????????.sync", f"{place}.*.????????.tmp"):
                strays += filter(_is_of_synced_file, self._folder.root.glob(pattern))
        for path in strays:
            path.unlink(missing_ok=True)

    def _is_done(self, path: str, write: _FileWrite) -> bool:
        now = files.stamp(self._folder.root / path)
        return now is None if write.new is None else now != write.stamp and not Path(write.temporary).exists()

    def _write(self, earlier: _Journal, ours: Tree, merged: MergeResult) -> None:
        """Stage the files, store the journal, then rename each. Stops at a file that was just edited."""
        writes: dict[str, _FileWrite] = {}
        staged: dict[str, _StagedForSync] = {}
        try:
            for path in sorted({*ours, *merged.files}, key=lambda p: _write_order(p, ours, merged.files)):
                target, old, new = self._folder.root / path, ours.get(path), merged.files.get(path)
                if old != new:
                    if new is not None:
                        staged[path] = _StagedForSync(target, new)
                    temporary = staged[path].temporary if path in staged else ""
                    writes[path] = _FileWrite(old, new, files.stamp(target), temporary)
        except BaseException:
            for file in staged.values():
                file.discard()
            raise
        journal = msgspec.structs.replace(
            earlier,
            writes=writes,
            notes=earlier.notes + merged.notes,
            purged_ids=earlier.purged_ids + merged.purged_ids,
            purged_texts=earlier.purged_texts + merged.purged_texts,
        )
        files.write(self._path, msgspec.msgpack.encode(journal))
        for write in earlier.writes.values():
            if write.temporary:
                Path(write.temporary).unlink(missing_ok=True)
        for path, write in writes.items():
            target = self._folder.root / path
            if not rewrite.publish(rewrite.Rewrite(target, write.old, write.new), staged.get(path)):
                return
            if tree.is_markdown(path):
                self._store.hand_edits.note_synced(tree.markdown_file(path), (write.new or b"").decode())
            if write.new is None:
                with suppress(OSError):
                    target.parent.rmdir()

    def _close(self, journal: _Journal) -> None:
        """Record the merge's own changes, carry out its purges, move the base, and delete the journal."""
        history = self._store.history
        if journal.notes and not (journal.step and history.step(journal.step)):
            notes = {(note.op, note.id): note for note in journal.notes}
            history.record(Actor("sync"), "", notes.values(), step=journal.step)
        if journal.by_hand:
            self._store.hand_edits.record(journal.by_hand, " on another machine")
        if journal.purged_ids:
            history.blank(journal.purged_ids, journal.purged_texts)
            if self._on_purge:
                self._on_purge(journal.purged_ids, journal.purged_texts)
        setup.update(self._folder, base=journal.base, digests=journal.digests, pushed=())
        self._path.unlink()


def _is_of_synced_file(temporary: Path) -> bool:
    """Whether it is the staged copy of a synced file. Others are written without the write lock."""
    name = temporary.name[1:].rsplit(".", 2)[0]
    return (
        name == tree.PROJECT_FILE
        or tree.is_synced(name)
        or tree.is_history(f"{temporary.parent.name}/{name}")
    )


def _write_order(path: str, old: Tree, new: Tree) -> tuple[bool, int]:
    """Files that grow come before those that shrink, so that an entry that moves is always in one."""
    return tree.is_history(path), len(old.get(path, b"")) - len(new.get(path, b""))
