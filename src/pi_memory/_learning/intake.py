"""Save the facts that a model found, under the rules of review, and each compaction's only once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pi_memory._entries import gate
from pi_memory._entries.markdown import BOM
from pi_memory._entries.model import Entry
from pi_memory._entries.review import scope_for
from pi_memory._entries.store import Step
from pi_memory._errors import PiMemoryError
from pi_memory._learning import news
from pi_memory._learning.export import Fact, facts_in
from pi_memory._learning.report import LearningReport
from pi_memory._learning.rivals import Rivals
from pi_memory._services import Caller, Services
from pi_memory._workspace import files
from pi_memory._workspace.settings import Settings

if TYPE_CHECKING:
    from pi_memory._recall.index import Index

MAX_FACTS = 500
ALIKE = 0.45
"""From this similarity on, a model is asked about two entries. It is low, since asking costs only tokens."""


class _Processed(msgspec.Struct, frozen=True):
    processed: tuple[str, ...] = ()


def processed(path: Path) -> tuple[str, ...]:
    """The sessions or compactions that one of the original's state files lists as done."""
    with suppress(PiMemoryError, ValueError):
        return msgspec.json.decode(files.read_text(path).removeprefix(BOM), type=_Processed).processed
    return ()


def mark_processed(path: Path, names: Iterable[str]) -> None:
    """Add to the list in one of the original's state files."""
    files.write_state(path, _Processed(tuple(dict.fromkeys([*processed(path), *names]))), durable=True)


def complete_index(services: Services, scopes: Sequence[str]) -> "Index":
    """The index, once it has every vector of these scopes. If the embedder is down, it goes by words."""
    with suppress(PiMemoryError):
        services.index.complete(scopes)
    return services.index


def learn_from_compaction(
    services: Services, caller: Caller, compaction_id: str, export: str
) -> LearningReport:
    """Save the facts of a compaction's Memory Export, unless that was done before."""
    path = services.folder.root / ".memory_compactions.json"
    with services.folder.lock():
        if compaction_id in processed(path):
            return LearningReport()
        author = caller.acting_as("compaction")
        report = save_facts(services, author, facts_in(export), {}, f"compaction {compaction_id}")
        mark_processed(path, [compaction_id])
    return report


def save_facts(
    services: Services, caller: Caller, facts: Sequence[Fact], shown: Mapping[str, Entry], source: str
) -> LearningReport:
    """Save a model's facts as one step, which history describes as learned from `source`.

    A fact replaces only one of the entries that the model was `shown`, and only if that is unchanged.
    """
    usable = [fact for fact in facts[:MAX_FACTS] if passes_gate(fact.text)]
    counts, saved = Counter(refused=len(facts) - len(usable)), []
    if not usable:
        return LearningReport(refused=counts["refused"])
    project, settings = caller.project, caller.settings
    if project and any(scope_for(fact.section, project, settings) for fact in usable):
        services.projects.register(project)
    with services.store.step(caller.actor, f"learned from {source}") as step:
        stored = services.store.entries(caller.scopes)
        rivals = Rivals(stored)
        # A subagent sees little of the user, and much of what memory already told its parent.
        known = "\n".join(
            f" {gate.repeat_key(e.full_text)} " for e in stored if caller.subagent and not e.done
        )
        for fact in usable:
            twin = step.repeat_of(fact.text, caller.scopes, ticked=fact.section == "Todos")
            if (twin and twin.done) or f" {gate.repeat_key(fact.text)} " in known:
                counts["repeat"] += 1
                continue
            scope = scope_for(fact.section, project, settings)
            old = _replaceable(step, None if caller.subagent else shown.get(fact.replaces), scope)
            if not (twin or fact.section == "Todos" or (old and old.protected)):
                old = rivals.contradicted_by(fact.text) or old
            # What was a project's stays so, whichever section the model chose.
            scope = (old and old.project_id) or scope
            outcome = services.review.offer(
                step, fact.text, fact.section, scope, project, settings, replaces=old
            )
            if old and old.protected and outcome.status == "review":
                withdraw(step, step.repeat_of(fact.text, [scope]), old, settings)
            if outcome.status == "saved":
                saved.append(outcome.entry)
            was_replaced = old and not unchanged(step, old)
            counts["replaced" if was_replaced else outcome.status] += 1
    if saved:
        news.record_learned(services, saved)
    return LearningReport(
        learned=counts["saved"],
        replaced=counts["replaced"],
        held=counts["review"],
        repeats=counts["repeat"],
        refused=counts["refused"] + counts["forgotten"],
    )


def _replaceable(step: Step, marked: Entry | None, scope: str) -> Entry | None:
    """The entry that a fact is marked to replace, if it may.

    A project's exception to a learned global preference leaves that standing for the other projects.
    """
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
    """Whether the gate would let this text be stored."""
    try:
        gate.clean(text)
    except PiMemoryError:
        return False
    return True
