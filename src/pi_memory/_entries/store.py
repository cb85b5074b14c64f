"""The store: every entry of a memory folder, and the one way to change them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

import msgspec

from pi_memory._entries import gate
from pi_memory._entries.history import Change, History, Snapshot, restore, snapshot, tombstone, why_removed
from pi_memory._entries.markdown import Document, RemarkKind
from pi_memory._entries.model import Actor, Entry
from pi_memory._entries.scope import MAIN, TEMPLATE, ScopeFiles
from pi_memory._entries.splicing import BulletPlace
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._workspace import files
from pi_memory._workspace.folder import GLOBAL, Folder

T = TypeVar("T")
_TRIES = 5


class Step:
    """Changes to entries that are written, recorded and undone together.

    Its methods only collect changes; `Store.step` writes them. They raise `PiMemoryError` for a text that the
    gate refuses, and for a model's change to an entry of the user's own.
    """

    def __init__(self, files_of: Callable[[str], ScopeFiles], actor: Actor) -> None:
        self.actor = actor
        self.edits: list[tuple[Entry | None, Entry | None, Change | None]] = []
        self.written: list[Change] = []
        """What history recorded, once the step has ended."""
        self.places: dict[str, BulletPlace] = {}
        self._files_of = files_of
        self._touched: set[tuple[str, str]] = set()
        self._added: dict[tuple[str, str, str], Entry] = {}

    def get(self, entry_id: str, scopes: Iterable[str]) -> Entry | None:
        """The live entry of exactly this id, unless this step has already changed it."""
        found = (self._files_of(s).by_id.get(entry_id) for s in scopes if (s, entry_id) not in self._touched)
        return next(filter(None, found), None)

    def repeat_of(
        self, text: str, scopes: Iterable[str], *, ticked: bool = False, context: str = ""
    ) -> Entry | None:
        """An entry that says the same in the same context, as `gate.repeat_key` compares texts.

        Entries that are ticked off count only with `ticked`.
        """
        keys = gate.repeat_key(text), gate.repeat_key(context)
        for scope in scopes:
            for entry in self._files_of(scope).by_caseless_key.get(gate.caseless_key(text), ()):
                live = (scope, entry.id) not in self._touched and (ticked or not entry.done)
                if live and _repeat_keys(entry) == keys:
                    return entry
            if (scope, *keys) in self._added:
                return self._added[scope, *keys]
        return None

    def add(self, entry: Entry, why: str = "") -> Entry:
        """Add an entry, and return it as it will be stored."""
        entry = self._through_gate(entry)
        self._added[entry.project_id, *_repeat_keys(entry)] = entry
        self.edits.append((None, entry, Change(id=entry.id, op="add", why=why, after=snapshot(entry))))
        return entry

    def replace(self, old: Entry, new: Entry, why: str = "") -> Entry:
        """Put `new`, which keeps the id and context, in place of `old`. Another section or scope moves it."""
        new = self._through_gate(
            msgspec.structs.replace(
                new, id=old.id, context=old.context, typed=new.typed and new.text == old.text
            )
        )
        self._claim(old)
        self._added[new.project_id, *_repeat_keys(new)] = new
        change = Change(
            id=old.id, op="edit", why=why, before=self._snapshot_with_place(old), after=snapshot(new)
        )
        self.edits.append((old, new, change))
        return new

    def correct(self, old: Entry, new: Entry, why: str = "") -> Entry:
        """Like `replace`, except that a text written to stand alone does not go under `old`'s context.

        "Force-push is fine now" would say the opposite under "Never". It is added, and `old` is removed.
        """
        if old.context and not new.context:
            self.remove(old, replaced_by=new.id)
            return self.add(new, why)
        return self.replace(old, new, why)

    def remove(
        self, old: Entry, why: str = "", op: str = "remove", *, merged_into: str = "", replaced_by: str = ""
    ) -> None:
        """Remove an entry. With `op` "forget" or "purge", its text is not learned again.

        `merged_into` or `replaced_by` is the id of an entry that is kept in its place, and then gives the
        reason too.
        """
        self._claim(old, ticked=old.done)
        text_hash = tombstone(old.text) if op in ("forget", "purge") else ""
        change = Change(
            id=old.id,
            op=op,
            why=why_removed(merged_into, replaced_by) if merged_into or replaced_by else why,
            before=self._snapshot_with_place(old),
            tombstone=text_hash,
            merged_into=merged_into,
            replaced_by=replaced_by,
        )
        self.edits.append((old, None, change))

    def revert(self, entry_id: str, current: Entry | None, state: Snapshot | None) -> None:
        """Put back a state from history exactly, even one typed by hand that the gate would refuse."""
        earlier = restore(state)
        with suppress(msgspec.ValidationError):
            self.places[entry_id] = msgspec.convert((state or {}).get("place"), BulletPlace)
        if current:
            self._claim(current)
        if earlier:
            self._check_author(earlier)
        before, after = (
            self._snapshot_with_place(current) if current else None,
            snapshot(earlier) if earlier else None,
        )
        op = "edit" if current and earlier else "add" if earlier else "remove"
        self.edits.append((current, earlier, Change(id=entry_id, op=op, before=before, after=after)))

    def refile(self, entry: Entry) -> None:
        """Move an entry, unchanged, to the first file of its scope that has room. Anyone may."""
        self._touched.add((entry.project_id, entry.id))
        self.edits += [(entry, None, None), (None, entry, None)]

    def note(self, change: Change) -> None:
        """Record something that alters no file."""
        self.edits.append((None, None, change))

    def _snapshot_with_place(self, old: Entry) -> Snapshot:
        """What a typed bullet means may depend on the lines above it, so an undo needs its place."""
        place = (
            {"place": msgspec.to_builtins(self._files_of(old.project_id).place_of(old))} if old.typed else {}
        )
        return snapshot(old) | place

    def _through_gate(self, entry: Entry) -> Entry:
        self._check_author(entry)
        return msgspec.structs.replace(entry, text=gate.clean(entry.text).text, context=mask(entry.context))

    def _check_author(self, entry: Entry) -> None:
        if entry.protected and not self.actor.is_user:
            raise PiMemoryError("Only the user can write a [user] entry.")

    def _claim(self, old: Entry, ticked: bool = False) -> None:
        """Check that the actor may change this entry and that it is still live, and mark it as changed."""
        # Only the user can tick off their own entry, so clearing it away is their word too.
        if old.protected and not self.actor.is_user and not ticked:
            raise PiMemoryError(f"Entry {old.id} is the user's own: only they can change it.")
        if self.get(old.id, [old.project_id]) != old:
            raise PiMemoryError(f"Entry {old.id} has just been changed by someone else. Look at it again.")
        self._touched.add((old.project_id, old.id))


class Store:
    """Reads the entries of a memory folder as they are on disk, and writes changes with their history."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.history = History(folder)
        self._scopes: dict[str, ScopeFiles] = {}
        self._guard = threading.RLock()
        self._cached_reads = threading.local()

    @contextmanager
    def cached_reads(self) -> Iterator[None]:
        """For a request that only reads: this thread looks at each scope's files once."""
        self._cached_reads.checked = set()
        try:
            yield
        finally:
            del self._cached_reads.checked

    def scopes(self) -> list[str]:
        """Every scope's id, the global one first."""
        projects = self.folder.projects.glob("*")
        return [GLOBAL, *sorted(path.name for path in projects if path.is_dir() or path.is_symlink())]

    def files(self, scope: str) -> Mapping[str, tuple[Entry, ...]]:
        """A scope's entries by file, as on disk now. What has not changed is the same object as before."""
        return self._read(scope, lambda scope_files: scope_files.files)

    def entries(self, scopes: Iterable[str]) -> list[Entry]:
        """Every entry of these scopes, in file order."""
        return [entry for scope in scopes for entries in self.files(scope).values() for entry in entries]

    def lookup(self, ids: Iterable[str], scopes: Iterable[str]) -> dict[str, Entry]:
        """The live entries that have exactly these ids, by id."""
        wanted, found = list(ids), dict[str, Entry]()
        for scope in scopes:
            found |= self._read(
                scope, lambda scope_files: {i: scope_files.by_id[i] for i in wanted if i in scope_files.by_id}
            )
        return found

    def problems(self, scopes: Iterable[str]) -> list[str]:
        """Why some files could not be read. Their entries are missing from every other answer."""
        return [
            p
            for scope in scopes
            for p in self._read(scope, lambda scope_files: list(scope_files.problems.values()))
        ]

    def conflicts(self, scopes: Iterable[str]) -> list[str]:
        """Messages about git's conflict markers in files that can be read all the same."""
        return [m for scope in scopes for m in self._read(scope, lambda files: files.remarks(["conflict"]))]

    def notes(self, scopes: Iterable[str]) -> list[str]:
        """Messages about lines that are no entries, such as prose. Nothing is wrong with those."""
        kinds: list[RemarkKind] = ["prose", "commented", "unled"]
        return [m for scope in scopes for m in self._read(scope, lambda files: files.remarks(kinds))]

    def room(self, scope: str) -> int:
        """How many more lines of entries the scope's MEMORY.md takes."""
        return self._read(scope, ScopeFiles.room)

    def create(self, scope: str) -> None:
        """Give a scope its MEMORY.md, unless it has one."""
        path = self.folder.scope(scope) / MAIN
        if not path.exists() and not path.is_symlink():
            with self.folder.lock():
                if not path.exists():
                    files.write(path, TEMPLATE)

    @contextmanager
    def step(self, actor: Actor, why: str, undoes: str = "") -> Iterator[Step]:
        """Lock, let the caller make changes, then write them all. An exception inside writes nothing."""
        with self.folder.lock():
            # The disk is checked once a scope, not once for each entry of a batch.
            seen: dict[str, ScopeFiles] = {}
            step = Step(
                lambda s: seen.get(s) or seen.setdefault(s, self._read(s, lambda scope_files: scope_files)),
                actor,
            )
            yield step
            if step.edits:
                self._commit(step, why, undoes)

    def _read(self, scope: str, take: Callable[[ScopeFiles], T]) -> T:
        with self._guard:
            if scope not in self._scopes:
                self._scopes[scope] = ScopeFiles(self.folder, scope)
            checked: set[str] = getattr(self._cached_reads, "checked", set())
            if scope not in checked:
                self._scopes[scope].refresh()
                checked.add(scope)
            return take(self._scopes[scope])

    def _commit(self, step: Step, why: str, undoes: str) -> None:
        """Stage the files, record history, then rename: a full disk fails early, and a kill loses nothing."""
        for _ in range(_TRIES):
            with self._guard:
                plans = self._plan(step)
            staged: list[files.Staged] = []
            try:
                for scope_files, name, _old, new in plans:
                    if new.text:
                        staged.append(files.Staged(scope_files.path / name, new.text))
                if not _unchanged(plans):
                    continue
                if not step.written:
                    changes = [change for _, _, change in step.edits if change]
                    step.written = self.history.record(step.actor, why, changes, undoes)
                # An editor takes no lock, so look once more, as late as can be.
                if not _unchanged(plans):
                    continue
                for file in staged:
                    file.publish()
            finally:
                for file in staged:
                    file.discard()
            with self._guard:
                for scope_files, name, _old, new in plans:
                    if new.text:
                        scope_files.watched(name).expect(new.text, new)
                    else:
                        (scope_files.path / name).unlink()
            return
        raise PiMemoryError("Not saved: another program keeps rewriting the memory files. Try again.")

    def _plan(self, step: Step) -> list[tuple[ScopeFiles, str, str, Document]]:
        """Each file to write, with its old text. Those that gain entries come before those that lose some."""
        edits: dict[str, tuple[dict[str, Entry | None], list[Entry]]] = {}
        for old, new, _ in step.edits:
            stays = old and new and (old.section, old.project_id) == (new.section, new.project_id)
            if old:
                edits.setdefault(old.project_id, ({}, []))[0][old.id] = new if stays else None
            if new and not stays:
                edits.setdefault(new.project_id, ({}, []))[1].append(new)
        plans = []
        for scope, (replace, add) in edits.items():
            scope_files = self._read(scope, lambda scope_files: scope_files)
            if gone := replace.keys() - scope_files.by_id.keys():
                raise PiMemoryError(f"Entry {min(gone)} has just been changed by hand. Look at it again.")
            for name, new_document in scope_files.plan(replace, add, step.places).items():
                before = scope_files.documents.get(name)
                loss = len(before.items if before else ()) - len(new_document.items)
                plans.append((loss, (scope_files, name, before.text if before else "", new_document)))
        return [plan for _, plan in sorted(plans, key=lambda pair: pair[0])]


def _repeat_keys(entry: Entry) -> tuple[str, str]:
    return gate.repeat_key(entry.text), gate.repeat_key(entry.context)


def _unchanged(plans: Sequence[tuple[ScopeFiles, str, str, Document]]) -> bool:
    return all(files.read_text(scope_files.path / name) == old for scope_files, name, old, _ in plans)
