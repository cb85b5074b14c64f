"""Save the facts that a model found, under the rules of review, and each compaction's only once."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pi_memory._entries import gate
from pi_memory._entries.markdown import BOM
from pi_memory._entries.model import Actor, Entry
from pi_memory._entries.review import Review, scope_for
from pi_memory._entries.store import Step, Store
from pi_memory._errors import PiMemoryError
from pi_memory._learning import news
from pi_memory._learning.export import Fact, facts_in
from pi_memory._learning.report import Report
from pi_memory._learning.rivals import Rivals
from pi_memory._workspace import files
from pi_memory._workspace.project import Project, Projects, scopes_of
from pi_memory._workspace.settings import Settings

if TYPE_CHECKING:
    from pi_memory._recall.index import Index

MAX_FACTS = 500
ALIKE = 0.45
"""From this similarity on, a model is asked about two entries. It is low, since asking costs only tokens."""


@dataclass(frozen=True)
class Parts:
    """What learning works on."""

    store: Store
    projects: Projects
    review: Review
    index: Callable[[], "Index"]

    def complete_index(self, scopes: Sequence[str]) -> "Index":
        """With every vector, unless the embedder is down: likeness is then by words."""
        index = self.index()
        with suppress(PiMemoryError):
            index.complete(scopes)
        return index


@dataclass(frozen=True)
class Source:
    """The session that facts come from."""

    session: str
    project: Project | None
    settings: Settings
    subagent: bool


class _Processed(msgspec.Struct, frozen=True):
    processed: tuple[str, ...] = ()


def processed(path: Path) -> tuple[str, ...]:
    """The list in one of the original's state files."""
    with suppress(PiMemoryError, ValueError):
        return msgspec.json.decode(files.read_text(path).removeprefix(BOM), type=_Processed).processed
    return ()


def mark_processed(path: Path, names: Iterable[str]) -> None:
    files.write_state(path, _Processed(tuple(dict.fromkeys([*processed(path), *names]))), durable=True)


def ingest(parts: Parts, export: str, compaction_id: str, source: Source) -> Report:
    path = parts.store.folder.root / ".memory_compactions.json"
    with parts.store.folder.lock():
        if compaction_id in processed(path):
            return Report()
        report = save(parts, facts_in(export), {}, source, "compaction", f"compaction {compaction_id}")
        mark_processed(path, [compaction_id])
    return report


def save(
    parts: Parts, facts: Sequence[Fact], shown: Mapping[str, Entry], source: Source, who: str, where: str
) -> Report:
    """One step. A fact replaces only an entry that the model was shown, and that has not changed since."""
    project, settings = source.project, source.settings
    usable = [fact for fact in facts[:MAX_FACTS] if passes_gate(fact.text)]
    counts, saved = Counter(refused=len(facts) - len(usable)), []
    if not usable:
        return Report(refused=counts["refused"])
    if project and any(scope_for(fact.section, project, settings) for fact in usable):
        parts.projects.register(project)
    with parts.store.step(Actor(who, source.session), f"learned from {where}") as step:
        scopes = scopes_of(project)
        stored = parts.store.entries(scopes)
        rivals = Rivals(stored)
        # A subagent sees little of the user, and much of what memory already told its parent.
        known = "\n".join(f" {gate.repeat_key(e.text)} " for e in stored if source.subagent and not e.done)
        for fact in usable:
            twin = step.repeat_of(fact.text, scopes, ticked=fact.section == "Todos")
            if (twin and twin.done) or f" {gate.repeat_key(fact.text)} " in known:
                counts["repeat"] += 1
                continue
            scope = scope_for(fact.section, project, settings)
            old = _replaceable(step, None if source.subagent else shown.get(fact.replaces), scope)
            if not (twin or fact.section == "Todos" or (old and old.protected)):
                old = rivals.of(fact.text) or old
            # What was a project's stays so, whichever section the model chose.
            scope = (old and old.project_id) or scope
            outcome = parts.review.offer(
                step, fact.text, fact.section, scope, project, settings, replaces=old
            )
            if old and old.protected and outcome.status == "review":
                withdraw(step, step.repeat_of(fact.text, [scope]), old, settings)
            if outcome.status == "saved":
                saved.append(outcome.entry)
            gone = old and not unchanged(step, old)
            counts["replaced" if gone else outcome.status] += 1
    if saved:
        news.note(parts.store, saved)
    return Report(
        learned=counts["saved"],
        replaced=counts["replaced"],
        held=counts["review"],
        repeats=counts["repeat"],
        refused=counts["refused"] + counts["forgotten"],
    )


def _replaceable(step: Step, marked: Entry | None, scope: str) -> Entry | None:
    """One project's exception to a preference leaves that standing for the others."""
    if not marked or (
        scope and marked.section == "Preferences" and not (marked.project_id or marked.protected)
    ):
        return None
    return unchanged(step, marked)


def withdraw(step: Step, learned: Entry | None, own: Entry, settings: Settings) -> None:
    """Take a live fact out of memory, now that it waits for review against the user's `own` entry."""
    if learned and not (learned.protected or settings.review) and unchanged(step, learned):
        step.remove(learned, f"it conflicts with {own.id}, and waits for review")


def unchanged(step: Step, seen: Entry) -> Entry | None:
    """The live entry, if it still is what a model saw. It may have moved to another file."""
    live = step.get(seen.id, [seen.project_id])
    return live if live and msgspec.structs.replace(live, file=seen.file) == seen else None


def passes_gate(text: str) -> bool:
    try:
        gate.clean(text)
    except PiMemoryError:
        return False
    return True
