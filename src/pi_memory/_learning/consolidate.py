"""Consolidation: ask a model about similar entries with no lock held, then change the files in one step."""

import difflib
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from pi_memory._entries.model import Entry
from pi_memory._entries.review import Review
from pi_memory._entries.store import Store
from pi_memory._errors import HelperError, describe
from pi_memory._learning import due, operations, prompts, tidy
from pi_memory._learning.intake import ALIKE, complete_index
from pi_memory._learning.operations import Group, Operation
from pi_memory._learning.report import Consolidation, RunOptions
from pi_memory._learning.routing import KeyMissing, caller_for_scope
from pi_memory._llm import estimate_tokens
from pi_memory._llm.helper import Helper
from pi_memory._llm.spend import LimitReached
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import State, digest

JOB = "Tidying memory"
MAX_GROUPED_CHARS = 2000
_NEIGHBOURS = 4
_CALL_TOKENS = 2500
_EXAMINED_KEPT = 1_000_000


class Consolidator:
    """One consolidation of every scope, started by `starter`. Hold the maintenance lock while it runs."""

    def __init__(self, services: Services, starter: Caller, options: RunOptions) -> None:
        self._services, self._starter, self._options = services, starter, options
        self._store, self._folder = services.store, services.folder
        self._examined = services.state.records("examined", bool, keep=_EXAMINED_KEPT)
        """The entries that a model has looked at, each in the wording that it saw."""
        self._newly_examined: set[str] = set()
        self._operations: dict[str, tuple[list[Operation], Settings]] = {}
        """By scope: what the model asked for, and the settings under which to apply it."""
        self._helper_errors: dict[str, str] = {}
        self._notes: list[str] = []
        self._unfinished = False

    def run(self) -> Consolidation:
        """Ask about each scope, then apply the answers and the plain rules together."""
        store = self._store
        if not self._options.dry_run:
            due.record_start(self._services)
        problems = store.problems(store.scopes())
        scopes = [scope for scope in store.scopes() if not store.problems([scope])]
        before, stale = store.entries(scopes), tidy.stale_todos(store, scopes)
        for scope in scopes:
            if not self._folder.is_switched_off(scope):
                self._ask_about_scope(scope, stale)
        diff = ""
        if self._options.dry_run:
            counts, diff = self._apply_to_copy(scopes, stale)
        else:
            with self._folder.lock():
                for scope in scopes:
                    store.cues.tidy(scope, store.entries([scope]))
                overtaken = store.entries(store.scopes()) != before
                counts = self._apply(store, self._services.review, scopes, stale)
                due.record_end(self._services, unfinished=self._unfinished, overtaken=overtaken)
                # The model's own wording is nothing new: no later run need ask about it.
                asked = (operation for found, _ in self._operations.values() for operation in found)
                reworded = store.lookup((op.keep.id for op in asked if op.keep and op.text), scopes)
                self._examined.put_all([*self._newly_examined, *map(_examined_key, reworded.values())], True)
        return Consolidation(
            merged=counts["merged"],
            replaced=counts["replaced"],
            retired=counts["retired"],
            refiled=counts["refiled"],
            held=counts["held"],
            failures=(*problems, *self._helper_errors.values()),
            notes=tuple(dict.fromkeys(self._notes)),
            diff=diff,
        )

    def _ask_about_scope(self, scope: str, stale: Sequence[Entry]) -> None:
        """Collect the operations that the helper of the scope's latest session proposes."""
        entries = self._store.entries([scope])
        going = {entry.id for entry, _, _ in tidy.removable(entries, stale)}
        usable = {
            e.id: e for e in entries if not (e.id in going or e.done or len(e.text) > MAX_GROUPED_CHARS)
        }
        try:
            caller = caller_for_scope(self._services, self._starter, scope, self._options)
        except KeyMissing as error:
            self._notes.append(str(error))  # no failure: the project's next session brings the key
            return
        helper = self._services.helper(caller)
        if not helper or helper.label in self._helper_errors:
            return
        name, found = scope or "global memory", list[Operation]()
        try:
            for groups, examined in self._batches(scope, usable):
                if groups:
                    self._options.say(f"Asking {helper.label} about {len(groups)} groups of {name}")
                    found += self._ask(helper, groups)
                self._newly_examined.update(map(_examined_key, examined))
            self._services.jobs.record_success(JOB, scope)
        except LimitReached:
            self._unfinished = True
            self._notes.append(
                "The rest waits for tomorrow: consolidation has had its share of the daily limit."
            )
        except HelperError as error:
            self._unfinished = True
            self._helper_errors[helper.label] = describe(error)
            self._services.jobs.record_failure(JOB, scope, error)
        if operations.is_plausible(found, len(usable)):
            self._operations[scope] = found, caller.settings
        else:
            self._notes.append(f"Refused: {helper.label} would have dropped too much of {name}.")

    def _ask(self, helper: Helper, groups: Sequence[Group]) -> list[Operation]:
        """The valid operations for these groups. An unusable answer would recur, so it is not retried."""
        reply = helper.ask(prompts.load("consolidate"), operations.render(groups))
        valid, invalid = operations.parse(reply, groups)
        if invalid:
            self._notes.append(
                f"Some of what {helper.label} answered was no valid operation, and was ignored."
            )
        return valid

    def _batches(self, scope: str, usable: Mapping[str, Entry]) -> Iterator[tuple[list[Group], list[Entry]]]:
        """One call's groups of similar entries at a time, with the entries that then count as examined."""
        fresh = [e for e in usable.values() if self._options.force or _examined_key(e) not in self._examined]
        if not fresh or len(usable) < 2:
            yield [], fresh
            return
        fresh.sort(key=lambda entry: entry.timestamp, reverse=True)
        found = complete_index(self._services, [scope]).neighbours_of_each(fresh, scope, _NEIGHBOURS)
        groups: list[Group] = []
        seeds: list[Entry] = []
        paired, size = set[tuple[str, str]](), 0
        for seed, neighbours in zip(fresh, found, strict=True):
            if self._options.stopped:
                self._unfinished = True
                return
            near = [
                usable[entry.id]
                for entry, similarity in neighbours
                if similarity >= ALIKE and entry.id in usable and entry.id != seed.id
            ]
            near = [e for e in near if (seed.id, e.id) not in paired and not (seed.protected and e.protected)]
            seeds.append(seed)
            if near:
                group = sorted([*near, seed], key=lambda entry: entry.timestamp)
                paired.update((one.id, other.id) for one in group for other in group)
                groups.append(group)
                size += estimate_tokens(operations.render([group]))
            if size >= _CALL_TOKENS:
                yield groups, seeds
                groups, seeds, size = [], [], 0
        yield groups, seeds

    def _apply(
        self, store: Store, review: Review, scopes: Sequence[str], stale: Sequence[Entry]
    ) -> Counter[str]:
        counts = Counter[str]()
        with store.step(tidy.ACTOR, "consolidation") as step:
            for scope in scopes:
                counts += tidy.remove_removable(step, store.entries([scope]), stale)
            for found, settings in self._operations.values():
                counts += operations.apply(step, review, found, settings)
        counts["refiled"] = sum(tidy.refill(store, scope) for scope in scopes)
        return counts

    def _apply_to_copy(self, scopes: Sequence[str], stale: Sequence[Entry]) -> tuple[Counter[str], str]:
        """Make the changes in a copy, so that the diff is what a real run would do."""
        root = self._folder.root
        names = [path.relative_to(root) for scope in scopes for path in due.entry_files(self._store, scope)]
        with tempfile.TemporaryDirectory(dir=self._folder.local) as scratch:
            old = {name: files.read_text(root / name) for name in names}
            for name, text in old.items():
                files.write(scratch / name, text, durable=False)
            if self._folder.history.is_dir():
                shutil.copytree(self._folder.history, Path(scratch, self._folder.history.name))
            with closing(State(Folder(scratch))) as state:
                copy = Store(Folder(scratch), state)
                counts = self._apply(copy, Review(copy, self._services.state), scopes, stale)
            return counts, "".join(_diff(n, text, files.read_text(scratch / n)) for n, text in old.items())


def _examined_key(entry: Entry) -> str:
    return digest(entry.project_id, entry.id, entry.full_text)


def _diff(name: Path, old: str, new: str) -> str:
    if old == new:
        return ""
    before, after = mask(old).splitlines(), mask(new).splitlines()
    lines = difflib.unified_diff(
        before, after, f"a/{name.as_posix()}", f"b/{name.as_posix()}", n=1, lineterm=""
    )
    return "".join(f"{line}\n" for line in lines)
