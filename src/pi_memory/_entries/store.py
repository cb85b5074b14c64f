"""The store: every entry of a memory folder, and the one way to change them."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeVar

import msgspec

from pi_memory._entries import history_files, rewrite, team
from pi_memory._entries.catalog import Catalog
from pi_memory._entries.cues import CueFiles, Cues, is_settled, key_of, wording_digest
from pi_memory._entries.hand_edits import HandEdits, entry_count
from pi_memory._entries.history import (
    HAND,
    History,
    versions,
)
from pi_memory._entries.markdown import Document, RemarkKind
from pi_memory._entries.model import Actor, Entry, Section
from pi_memory._entries.purged import Purges
from pi_memory._entries.scope import MAIN, TEMPLATE, file_name
from pi_memory._entries.scope_on_disk import ScopeOnDisk
from pi_memory._entries.seen import MarkdownFile
from pi_memory._entries.stale import StaleMarks
from pi_memory._entries.step import Step
from pi_memory._entries.team import TeamChoices, TeamOnDisk
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._workspace import files
from pi_memory._workspace.files import LOCK_SECONDS
from pi_memory._workspace.folder import GLOBAL, Folder, is_team
from pi_memory._workspace.state import State, digest

T = TypeVar("T")
_TRIES = 5


class _Withheld(NamedTuple):
    """The entries in a scope's files that are not given out, and the files' versions without them.

    Those are purged ones that an editor has put back, and in a team's file those of `team.withheld`.
    """

    basis: object
    """What this was worked out from."""
    ids: Collection[str]
    versions: Mapping[str, str]


class _FilePlan(NamedTuple):
    """One file as it is, if it exists, and as it must become. An empty document deletes it."""

    file: MarkdownFile
    old: Document | None
    new: Document

    @property
    def old_text(self) -> str:
        return self.old.text if self.old else ""

    def rewrite(self, folder: Folder) -> rewrite.Rewrite:
        old = self.old.text.encode() if self.old else None
        return rewrite.Rewrite(
            folder.scope(self.file.scope) / self.file.name, old, self.new.text.encode() or None
        )


class Store:
    """Reads the entries of a memory folder as they are on disk, and writes changes with their history.

    It also notices what was changed by hand. A purged entry that an editor puts back is never returned.
    """

    def __init__(self, folder: Folder, state: State | None = None) -> None:
        self.folder = folder
        self._state = state or State(folder)
        self.history = History(folder, self._state)
        self.cues = CueFiles(folder)
        self.stale = StaleMarks(self._state)
        self.hand_edits = HandEdits(folder, self.history, self._state)
        self._scopes: dict[str, ScopeOnDisk] = {}
        self._looked_at: dict[str, object] = {}
        """Each scope's `summaries` when hand edits were last looked for."""
        self._withheld: dict[str, _Withheld] = {}
        self._cached_reads = threading.local()

    @contextmanager
    def cached_reads(self, *, afresh: bool = False) -> Iterator[None]:
        """For a request that only reads: this thread looks at each scope's files once.

        Inside another such block that look still counts, unless this one starts `afresh`.
        """
        if afresh:
            self._forget_cached_reads()
        if hasattr(self._cached_reads, "checked"):
            yield
            return
        self._cached_reads.checked = set()
        try:
            yield
        finally:
            del self._cached_reads.checked

    def scopes(self) -> list[str]:
        """Every scope of the memory folder, the global one first. A team's is its checkout's alone."""
        projects = self.folder.projects.glob("*")
        return [GLOBAL, *sorted(path.name for path in projects if path.is_dir() or path.is_symlink())]

    def files(self, scope: str) -> Mapping[str, tuple[Entry, ...]]:
        """A scope's entries by file, as on disk now. This parses every file, so no turn should call it."""
        with self.cached_reads():
            self._read(scope, lambda scope_files: scope_files).parse_in_batches()
            on_disk, withheld = self._read(scope, ScopeOnDisk.every_file), self._withheld_in(scope).ids
        if not withheld:
            return on_disk
        return {name: tuple(e for e in entries if e.id not in withheld) for name, entries in on_disk.items()}

    def entries(self, scopes: Iterable[str]) -> list[Entry]:
        """Every entry of these scopes, in file order. This parses every file."""
        return [entry for scope in scopes for entries in self.files(scope).values() for entry in entries]

    def versions(self, scope: str) -> Mapping[str, str]:
        """For each readable file, by name, a hash that changes with its entries.

        The same object comes back until one does.
        """
        return self._withheld_in(scope).versions

    def entries_in(self, scope: str, names: Collection[str]) -> list[Entry]:
        """The entries of some of a scope's files."""
        entries = self._read(scope, lambda scope_files: scope_files.entries_in(names))
        withheld = self._withheld_in(scope).ids
        return [entry for entry in entries if entry.id not in withheld]

    def count(self, scopes: Iterable[str]) -> int:
        """How many entries these scopes have, with those that are ticked off."""
        return sum(
            sum(summary.entries for summary in self._read(scope, lambda each: each.summaries).values())
            - len(self._withheld_in(scope).ids)
            for scope in scopes
        )

    def has_entries(self, scope: str) -> bool:
        """Whether a scope has any entry that is not ticked off."""
        summaries = self._read(scope, lambda scope_files: scope_files.summaries)
        return any(summary.open_entries for summary in summaries.values())

    def count_open(self, scope: str) -> Counter[Section]:
        """How many entries that are not ticked off each section has."""
        counts = Counter[Section]()
        for summary in self._read(scope, lambda scope_files: scope_files.summaries).values():
            for kind in summary.open_entries:
                counts[kind.section] += kind.count
        withheld = self._scopes[scope].lookup(self._withheld_in(scope).ids).values()
        return counts - Counter(entry.section for entry in withheld if not entry.done)

    def newest_first(self, scope: str, section: Section, *, own: bool) -> Iterator[Entry]:
        """A section's open entries that are the user's own, or the others. It costs only what is taken."""
        withheld = self._withheld_in(scope).ids
        return (entry for entry in self._scopes[scope].newest_first(section, own) if entry.id not in withheld)

    def ticked_off(self, scope: str) -> list[Entry]:
        """A scope's entries that are ticked off. It parses only the files that have any."""
        names = [
            name
            for name, summary in self._read(scope, lambda scope_files: scope_files.summaries).items()
            if summary.entries > sum(kind.count for kind in summary.open_entries)
        ]
        return [entry for entry in self.entries_in(scope, names) if entry.done]

    def lookup(self, ids: Iterable[str], scopes: Iterable[str]) -> dict[str, Entry]:
        """The live entries that have exactly these ids, by id."""
        wanted, found = list(ids), dict[str, Entry]()
        for scope in scopes:
            here = self._read(scope, lambda scope_files: scope_files.lookup(wanted))
            withheld = self._withheld_in(scope).ids if here else ()
            found |= {id_: entry for id_, entry in here.items() if id_ not in withheld}
        return found

    def add_cues(self, cues: Mapping[Entry, Cues], *, user_asked: bool = False) -> int:
        """Store cues for those entries that have none, and are still live and so worded. Returns how many.

        A model takes time to answer: meanwhile an entry may have been purged, or given cues by the user.
        A team entry gets them only if the `user_asked`, since only the user writes into the repository.
        """
        if not (cues := {entry: each for entry, each in cues.items() if user_asked or not entry.team}):
            return 0
        with self.folder.lock():
            by_key = {key_of(entry): each for entry, each in cues.items()}
            found = self.lookup((id_ for id_, _ in by_key), {entry.project_id for entry in cues})
            live = {entry: by_key[key] for entry in found.values() if (key := key_of(entry)) in by_key}
            known = self.cues.of(live)
            new = {entry: each for entry, each in live.items() if entry not in known}
            for entry, had in known.items():
                if not is_settled(had):
                    new[entry] = msgspec.structs.replace(live[entry], triggers=had.triggers)
            self.cues.put(new)
        return len(new)

    def with_same_comment(self, entry: Entry) -> list[Entry]:
        """The other entries whose comment gives the same id as this one's, because a line was copied."""

        def find(scope_files: ScopeOnDisk) -> list[Entry]:
            scope_files.lookup([entry.id])  # the files that share an id are parsed together
            written_ids = {
                each: item.entry.id
                for name, document in scope_files.documents.items()
                for item, each in zip(document.items, scope_files.files[name], strict=True)
                if not each.typed
            }
            id_ = written_ids.get(entry, entry.id)
            return [each for each in written_ids if written_ids[each] == id_ and each != entry]

        return self._read(entry.project_id, find)

    def problems(self, scopes: Iterable[str]) -> list[str]:
        """Why some files could not be read. Their entries are missing from every other answer."""
        return [
            p
            for scope in scopes
            if not is_team(scope)  # a stranger's bad file must not stop the user's own commands
            for p in self._read(scope, lambda scope_files: list(scope_files.problems.values()))
        ]

    def team_problems(self, scope: str) -> list[str]:
        """Why a team's file, or that of its cues, is not used."""
        problems = self._read(scope, lambda scope_files: list(scope_files.problems.values()))
        if not problems and self.cues.path(scope).parent != (folder := self.folder.scope(scope)):
            problems.append(f"The cues in {folder} are not used: their file is a link, or too large.")
        return problems

    def team_entries_waiting(self, scope: str) -> dict[Entry, str]:
        """The entries of a team's file that wait for the user's review, each with the reason."""
        if not (ids := self._withheld_in(scope).ids):
            return {}
        choices, entries = self._team_choices(), self._scopes[scope].lookup(ids).values()
        return {entry: reason for entry in entries if (reason := choices.reason_to_wait(entry))}

    def conflicts(self, scopes: Iterable[str]) -> list[str]:
        """Messages about git's conflict markers in files that can be read all the same."""
        return [m for scope in scopes for m in self._read(scope, lambda files: files.remarks(["conflict"]))]

    def notes(self, scopes: Iterable[str]) -> list[str]:
        """Messages about lines that are no entries, such as prose. Nothing is wrong with those."""
        kinds: list[RemarkKind] = ["prose", "commented", "unled"]
        return [m for scope in scopes for m in self._read(scope, lambda files: files.remarks(kinds))]

    def room(self, scope: str) -> int:
        """How many more lines of entries the scope's MEMORY.md takes."""
        return self._read(scope, ScopeOnDisk.room)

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
            self.hand_edits.record_changed_files(self.scopes())
            with suppress(PiMemoryError):  # they stay hidden, and `notice_hand_edits` reports the cause
                self._remove_purged()
            self.protect_hand_edits()
            step = self._new_step(actor)
            yield step
            if step.edits:
                self._commit(step, why, undoes)

    def notice_hand_edits(self, wait: float = LOCK_SECONDS) -> None:
        """Record what was edited by hand since the last look, and remove purged entries that came back.

        With nothing changed this takes no lock. Else it raises `files.Busy` after `wait` seconds without it.
        """
        looked_at = {scope: scope_files.summaries for scope, scope_files in list(self._scopes.items())}
        changed = self.hand_edits.any_file_changed(self.scopes())
        if changed or any(repair.erase for repair in self.hand_edits.repairs()):
            with self.folder.lock(timeout=wait):
                self.hand_edits.record_changed_files(self.scopes())
                self._remove_purged()
        self._looked_at |= looked_at

    def changed_since_noticed(self, scopes: Iterable[str]) -> bool:
        """Whether `notice_hand_edits` may find something in these scopes. Free inside `cached_reads`."""
        return any(self._read(s, lambda each: each.summaries) is not self._looked_at.get(s) for s in scopes)

    def protect_hand_edits(self) -> None:
        """Mark as `[user]` the learned entries that were reworded by hand. Hold the write lock.

        Reading must not rewrite a file, so this waits for a step or a sync.
        """
        if not (repairs := [repair for repair in self.hand_edits.repairs() if repair.protect]):
            return
        step = self._new_step(HAND)
        for repair in repairs:
            if (entry := step.get(repair.protect, [repair.scope])) and not entry.protected:
                step.rewrite(entry, msgspec.structs.replace(entry, user=True))
        # Without the mark, `Review` still sees from history that the words are not a model's.
        with suppress(PiMemoryError):
            self._commit(step, "", "")
            self.hand_edits.repaired(repairs)

    def _remove_purged(self) -> None:
        if not (repairs := [repair for repair in self.hand_edits.repairs() if repair.erase]):
            return
        step, purges = self._new_step(HAND), Purges(self.history)
        suspects = {repair.erase for repair in repairs}
        for scope in {repair.scope for repair in repairs}:
            for entry in chain(*self._read(scope, ScopeOnDisk.every_file).values()):
                if purges.covers(entry.id, scope, entry.text, by_text=digest(mask(entry.text)) in suspects):
                    step.rewrite(entry, None)
        if step.edits:
            self._commit(step, "", "")
            self._state.erase_deleted()
            paths = ", ".join(sorted({entry.file for entry, _, _ in step.edits if entry}))
            self.hand_edits.tell(
                f"Purged text had come back in {paths}, and was removed again "
                f"({entry_count(len(step.edits))}). To have it back on purpose, use `pi-memory remember`."
            )
        self.hand_edits.repaired(repairs)

    def _new_step(self, actor: Actor) -> Step:
        # The disk is checked once a scope, not once for each entry of a batch.
        return Step(cache(lambda scope: self._read(scope, lambda scope_files: scope_files)), actor)

    def _read(self, scope: str, take: Callable[[ScopeOnDisk], T]) -> T:
        """Each scope has its own lock, so that a large one holds up no other."""
        if scope not in self._scopes:
            catalog = Catalog(self.folder, self._state, scope)
            if is_team(scope):
                self._scopes.setdefault(scope, TeamOnDisk(self.folder, scope, catalog))
            else:
                self._scopes.setdefault(scope, ScopeOnDisk(self.folder, scope, catalog, self._recorded_texts))
        checked: set[str] = getattr(self._cached_reads, "checked", set())
        with (scope_files := self._scopes[scope]).lock:
            if scope not in checked:
                scope_files.refresh()
                checked.add(scope)
            return take(scope_files)

    def _recorded_texts(self, ids: list[str]) -> set[str]:
        with suppress(PiMemoryError, OSError):  # entries must stay readable on a full or read-only disk
            return {version.text for version in versions(self.history.changes_to(ids))}
        return set()

    def _withheld_in(self, scope: str) -> _Withheld:
        """History is asked about purges only when the scope's files have changed."""
        summaries = self._read(scope, lambda scope_files: scope_files.summaries)
        place, choices = self.folder.team_places.get(scope), None
        own = [self._read(each, lambda found: found) for each in place.own_scopes] if place else []
        if place and summaries:
            choices = self._team_choices()
        basis = summaries, choices, [scope_files.summaries for scope_files in own]
        if (known := self._withheld.get(scope)) and known.basis == basis:
            return known
        versions = {name: summary.version for name, summary in summaries.items()}
        try:
            back = self._scopes[scope].lookup(Purges(self.history).ids)
        except (PiMemoryError, OSError):  # entries must stay readable on a full or read-only disk
            if not is_team(scope):
                return _Withheld(basis, (), versions)
            back = {}
        if choices:
            back |= team.withheld(chain(*self._scopes[scope].every_file().values()), choices, own)
        for _, entry in sorted(back.items()):
            versions[file_name(entry)] = digest(versions.get(file_name(entry)), entry.id)
        known = self._withheld[scope] = _Withheld(basis, back.keys(), versions)
        return known

    def _team_choices(self) -> TeamChoices:
        with suppress(PiMemoryError, OSError):
            return TeamChoices.recorded_in(self.history)
        return TeamChoices(frozenset(), frozenset())

    def _commit(self, step: Step, why: str, undoes: str) -> None:
        """Stage the files, record history, then rename: a full disk fails early, and a kill loses nothing."""
        changes = [change for _, _, change in step.edits if change]
        for _ in range(_TRIES):
            self._forget_cached_reads()
            plans = self._plan(step)
            own = [plan for plan in plans if not is_team(plan.file.scope)]  # git records the others' edits
            if not all(self.hand_edits.has_seen(plan.file, plan.old_text) for plan in own):
                self.hand_edits.record_changed_files(self.scopes())
                continue
            rewrites = [plan.rewrite(self.folder) for plan in plans]
            with rewrite.staged(rewrites) as waiting:
                end, published = self.history.end(), False
                written = self.history.record(step.actor, why, changes, undoes)
                try:
                    # Stop here if the state database is full too. It could not note the new entries as
                    # seen, and an editor's old copy would then drop them without a record.
                    self.history.index_new_lines()
                    published = rewrite.publish_all(rewrites, waiting)
                finally:
                    if not published:
                        history_files.truncate(end)
            if published:
                step.written = written
                self._note_written(plans)
                self._carry_cues(step)
                return
        raise PiMemoryError("Not saved: another program keeps rewriting the memory files. Try again.")

    def _carry_cues(self, step: Step) -> None:
        """An entry that moves to another scope keeps its cues. If that fails, the helper writes new ones."""
        with suppress(OSError):
            edited = [(old, new) for old, new, _ in step.edits if old and new]
            moved = [(old, new) for old, new in edited if old.project_id != new.project_id]
            self.cues.carry({old: new for old, new in moved if wording_digest(old) == wording_digest(new)})
            for scope in {old.project_id for old, _, _ in step.edits if old and old.team}:
                self.cues.keep_only(scope, chain(*self._read(scope, ScopeOnDisk.every_file).values()))

    def _forget_cached_reads(self) -> None:
        getattr(self._cached_reads, "checked", set()).clear()

    def _note_written(self, plans: Sequence[_FilePlan]) -> None:
        self._forget_cached_reads()
        for plan in plans:
            self._scopes[plan.file.scope].expect(plan.file.name, plan.new)
        # The step stands even if this fails: history then explains the difference at the next look.
        with suppress(PiMemoryError), self._state.transaction():
            for plan in plans:
                if not is_team(plan.file.scope):
                    self.hand_edits.note_written(plan.file, plan.new)

    def _plan(self, step: Step) -> list[_FilePlan]:
        """Each file to write. Those that gain entries come first, so that a moved entry is always in one."""
        replaced: defaultdict[str, dict[Entry, Entry | None]] = defaultdict(dict)
        added: defaultdict[str, list[Entry]] = defaultdict(list)
        for old, new, _ in step.edits:
            stays = old and new and (old.section, old.project_id) == (new.section, new.project_id)
            if old:
                replaced[old.project_id][old] = new if stays else None
            if new and not stays:
                added[new.project_id].append(new)
        if not step.actor.is_user and any(map(is_team, {**replaced, **added})):
            raise PiMemoryError("Only the user can change the team file.")
        plans = []
        for scope in {**replaced, **added}:
            scope_files = self._read(scope, lambda scope_files: scope_files)
            by_id = {old.id: new for old, new in replaced[scope].items()}
            with scope_files.lock:
                live = scope_files.lookup(by_id)
                for entry in replaced[scope]:
                    if _content(live.get(entry.id)) != _content(entry):
                        raise PiMemoryError(
                            f"Entry {entry.id} has just been changed by hand. Look at it again."
                        )
                for name, new_document in scope_files.plan(by_id, added[scope], step.places).items():
                    old_document = scope_files.documents.get(name)
                    plans.append(_FilePlan(MarkdownFile(scope, name), old_document, new_document))
        return sorted(plans, key=lambda plan: len(plan.old.items if plan.old else ()) - len(plan.new.items))


def _content(entry: Entry | None) -> object:
    return entry and (entry.text, entry.context, entry.section, entry.user, entry.done, entry.typed)
