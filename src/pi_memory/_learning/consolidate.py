"""Consolidation: ask a model about similar entries with no lock held, then change the files in one step."""

import dataclasses
import difflib
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pi_memory._entries.model import Entry
from pi_memory._entries.review import Review
from pi_memory._entries.store import Store
from pi_memory._errors import describe
from pi_memory._learning import due, operations, prompts, tidy
from pi_memory._learning.intake import ALIKE, Parts
from pi_memory._learning.marks import Marks, digest
from pi_memory._learning.operations import Group, Operation
from pi_memory._learning.queue import Queued, helper_for, settings_for
from pi_memory._learning.report import Consolidation, Run
from pi_memory._llm import Helper, HelperError, LimitReached, estimate_tokens
from pi_memory._safety.secrets import mask
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

MAX_GROUPED_CHARS = 2000
_NEIGHBOURS = 4
_CALL_TOKENS = 2500


class Consolidate:
    """One run. Hold the maintenance lock."""

    def __init__(
        self, parts: Parts, settings: Settings, latest: Mapping[str, Queued], run: Run, force: bool
    ) -> None:
        self._parts, self._settings, self._latest = parts, settings, latest
        self._run, self._force = run, force
        self._store, self._folder = parts.store, parts.store.folder
        self._examined = Marks(self._folder.local / "examined")
        self._seen: set[str] = set()
        self._asked: dict[str, tuple[list[Operation], Settings]] = {}
        self._failed: dict[str, str] = {}
        self._notes: list[str] = []
        self._unfinished = False

    def all(self) -> Consolidation:
        store = self._store
        if not self._run.dry:
            due.begin(self._folder)
        problems = store.problems(store.scopes())
        scopes = [scope for scope in store.scopes() if not store.problems([scope])]
        before, stale = store.entries(scopes), tidy.stale_todos(store, scopes)
        for scope in scopes:
            self._consult(scope, stale)
        diff = ""
        if self._run.dry:
            counts, diff = self._rehearse(scopes, stale)
        else:
            with self._folder.lock():
                overtaken = store.entries(store.scopes()) != before
                counts = self._change(store, self._parts.review, scopes, stale)
                due.end(store, unfinished=self._unfinished, overtaken=overtaken)
                # Its own wording is nothing new: no later run need ask about it.
                written = {op.keep.id for ops, _ in self._asked.values() for op in ops if op.keep and op.text}
                self._examined.add([*self._seen, *map(_key, store.lookup(written, scopes).values())])
        return Consolidation(
            merged=counts["merged"],
            replaced=counts["replaced"],
            retired=counts["retired"],
            refiled=counts["refiled"],
            held=counts["held"],
            failures=(*problems, *self._failed.values()),
            notes=tuple(dict.fromkeys(self._notes)),
            diff=diff,
        )

    def _consult(self, scope: str, stale: Sequence[Entry]) -> None:
        session = self._latest.get(scope, Queued(""))
        settings = settings_for(session, self._settings, self._run)
        if not self._force:
            # A large backlog must not starve the drain and the topics.
            calls, tokens = (settings.helper_daily_calls + 1) // 2, (settings.helper_daily_tokens + 1) // 2
            settings = dataclasses.replace(settings, helper_daily_calls=calls, helper_daily_tokens=tokens)
        helper = helper_for(self._folder, settings, session.model or "", self._run)
        if not helper or helper.model in self._failed:
            return
        entries = self._store.entries([scope])
        going = {entry.id for entry, _, _ in tidy.needless(entries, stale)}
        usable = {
            e.id: e for e in entries if not (e.id in going or e.done or len(e.text) > MAX_GROUPED_CHARS)
        }
        name, found = scope or "global memory", list[Operation]()
        try:
            for groups, seeds in self._calls(scope, usable):
                if groups:
                    self._run.say(f"Asking {helper.model} about {len(groups)} groups of {name}")
                    found += self._ask(helper, groups)
                self._seen.update(map(_key, seeds))
        except LimitReached:
            self._unfinished = True
            self._notes.append(
                "The rest waits for tomorrow: consolidation has had its share of the daily limit."
            )
        except HelperError as error:
            self._unfinished = True
            self._failed[helper.model] = describe(error)
        if operations.is_plausible(found, len(usable)):
            self._asked[scope] = found, settings
        else:
            self._notes.append(f"Refused: {helper.model} would have dropped too much of {name}.")

    def _ask(self, helper: Helper, groups: Sequence[Group]) -> list[Operation]:
        """An unusable answer is not asked for again: the same question would likely get the same."""
        reply = helper.ask(prompts.load("consolidate"), operations.render(groups))
        valid, invalid = operations.parse(reply, groups)
        if invalid:
            self._notes.append(
                f"Some of what {helper.model} answered was no valid operation, and was ignored."
            )
        return valid

    def _calls(self, scope: str, usable: Mapping[str, Entry]) -> Iterator[tuple[list[Group], list[Entry]]]:
        """A call's worth of groups at a time, with the entries that are then dealt with."""
        fresh = [entry for entry in usable.values() if self._force or _key(entry) not in self._examined]
        if not fresh or len(usable) < 2:
            yield [], fresh
            return
        index = self._parts.complete_index([scope])
        groups: list[Group] = []
        seeds: list[Entry] = []
        paired, size = set[tuple[str, str]](), 0
        for seed in sorted(fresh, key=lambda entry: entry.timestamp, reverse=True):
            if self._run.stopped:
                self._unfinished = True
                return
            near = [
                usable[entry.id]
                for entry, similarity in index.neighbours(seed, [scope], _NEIGHBOURS)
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

    def _change(
        self, store: Store, review: Review, scopes: Sequence[str], stale: Sequence[Entry]
    ) -> Counter[str]:
        counts = Counter[str]()
        with store.step(tidy.ACTOR, "consolidation") as step:
            for scope in scopes:
                counts += tidy.clear(step, store.entries([scope]), stale)
            for found, settings in self._asked.values():
                counts += operations.apply(step, review, found, settings)
        counts["refiled"] = sum(tidy.refill(store, scope) for scope in scopes)
        return counts

    def _rehearse(self, scopes: Sequence[str], stale: Sequence[Entry]) -> tuple[Counter[str], str]:
        """Make the changes in a copy, so that the diff is what a real run would do."""
        root = self._folder.root
        names = [path.relative_to(root) for scope in scopes for path in due.entry_files(self._store, scope)]
        with tempfile.TemporaryDirectory(dir=self._folder.local) as scratch:
            old = {name: files.read_text(root / name) for name in names}
            for name, text in old.items():
                files.write(scratch / name, text, durable=False)
            if self._folder.history.is_dir():
                shutil.copytree(self._folder.history, Path(scratch, self._folder.history.name))
            copy = Store(Folder(scratch))
            counts = self._change(copy, Review(copy), scopes, stale)
            return counts, "".join(_diff(n, text, files.read_text(scratch / n)) for n, text in old.items())


def _key(entry: Entry) -> str:
    return digest(entry.project_id, entry.id, entry.text)


def _diff(name: Path, old: str, new: str) -> str:
    if old == new:
        return ""
    before, after = mask(old).splitlines(), mask(new).splitlines()
    lines = difflib.unified_diff(
        before, after, f"a/{name.as_posix()}", f"b/{name.as_posix()}", n=1, lineterm=""
    )
    return "".join(f"{line}\n" for line in lines)
