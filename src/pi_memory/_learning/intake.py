"""Save the facts that a model found, under the rules of review, and each compaction's only once."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pi_memory._entries import gate
from pi_memory._entries.cues import Cues
from pi_memory._entries.markdown import BOM
from pi_memory._entries.model import Entry, now
from pi_memory._entries.review import scope_for
from pi_memory._entries.step import Step
from pi_memory._errors import PiMemoryError
from pi_memory._learning import news
from pi_memory._learning.export import Fact, facts_in
from pi_memory._learning.report import LearningReport
from pi_memory._learning.rivals import Rivals
from pi_memory._learning.rule_files import RuleFiles
from pi_memory._services import Caller, Services
from pi_memory._workspace import files
from pi_memory._workspace.settings import Settings

if TYPE_CHECKING:
    from pi_memory._recall.index import Index

MAX_FACTS = 500
ALIKE = 0.45
"""From this similarity on, a model is asked about two entries. It is low, since asking costs only tokens."""
_RULES = ("Preferences", "Conventions")
_CHOOSES_A_LANGUAGE = re.compile(
    r"\b(?:in|uses?|prefers?|speaks?) (?:simplified |traditional )?(?:english|chinese|mandarin|japanese"
    r"|korean|spanish|french|german|portuguese|russian)\b"
    r"|[用以说讲写].{0,3}(?:[中英日韩]文|[汉英日韩]语)|[中英日韩]文(?:回答|回复|交流|沟通)",
    re.I,
)


@dataclass(frozen=True)
class Origin:
    """Where some facts come from, which decides what they may change."""

    name: str
    """For history: "learned from" this."""
    at: str
    """The local time at which they were said. They carry it, and replace nothing newer."""
    rules: RuleFiles
    shown: Mapping[str, Entry] = field(default_factory=dict)
    """The entries that the model was shown. It can replace or close no other."""
    has_users_words: bool = True
    """If not, the facts are at most Findings, and replace no rule."""
    began: str = ""
    """The local time of the first words that the model read, if known."""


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
    services: Services, caller: Caller, compaction_id: str, export: str, at: str = ""
) -> LearningReport:
    """Save the facts of a compaction's Memory Export, unless that was done before. `at` dates them."""
    path = services.folder.root / ".memory_compactions.json"
    origin = Origin(f"compaction {compaction_id}", at or now(), RuleFiles(caller.project))
    with services.folder.lock():
        if compaction_id in processed(path):
            return LearningReport()
        report = save_facts(services, caller.acting_as("compaction"), facts_in(export), origin)
        mark_processed(path, [compaction_id])
    return report


def save_facts(services: Services, caller: Caller, facts: Sequence[Fact], origin: Origin) -> LearningReport:
    """Save a model's facts as one step."""
    usable = [fact for fact in facts[:MAX_FACTS] if not fact.text or passes_gate(fact.text)]
    if not origin.has_users_words:
        lasting = (fact for fact in usable if fact.section != "Todos" or fact.closes)
        usable = [msgspec.structs.replace(fact, section="Findings") for fact in lasting]
    refused = len(facts) - len(usable)
    if not usable:
        return LearningReport(refused=refused)
    if caller.project and any(_scope_of(fact, caller) for fact in usable):
        services.projects.register(caller.project)
    with services.store.step(caller.actor, f"learned from {origin.name}") as step:
        intake = _Intake(services, caller, origin, step)
        counts = Counter(intake.save(fact) for fact in usable if fact.text)
        counts.update(intake.close(id_) for fact in usable for id_ in fact.closes)
    with services.jobs.attempt("Saving the cues of what was learned"):
        services.store.add_cues(intake.cues)
    if intake.saved:
        news.record_learned(services, intake.saved)
    return LearningReport(
        learned=counts["saved"],
        replaced=counts["replaced"],
        closed=counts["closed"],
        held=counts["review"],
        repeats=counts["repeat"],
        outdated=counts["outdated"],
        refused=refused + counts["refused"] + counts["forgotten"],
    )


class _Intake:
    """Puts the facts of one answer into a step. `save` and `close` return what became of each."""

    def __init__(self, services: Services, caller: Caller, origin: Origin, step: Step) -> None:
        self.saved: list[Entry] = []
        self.cues: dict[Entry, Cues] = {}
        self._review, self._caller, self._origin, self._step = services.review, caller, origin, step
        stored = services.store.entries(caller.scopes)
        self._rivals = Rivals(stored)
        # A subagent sees little of the user, and much of what memory already told its parent.
        self._known_to_parent = "\n".join(
            f" {gate.repeat_key(e.full_text)} " for e in stored if caller.subagent and not e.done
        )

    def save(self, fact: Fact) -> str:
        caller, origin, step = self._caller, self._origin, self._step
        twin = step.repeat_of(fact.text, caller.scopes, ticked=fact.section == "Todos")
        if (twin and twin.done) or f" {gate.repeat_key(fact.text)} " in self._known_to_parent:
            return "repeat"
        if origin.rules.says(fact.text) and not fact.replaces:
            return "repeat"
        scope = _scope_of(fact, caller)
        untrue = self._made_untrue(fact, scope, is_new=not twin)
        if any(map(self._is_settled_later, untrue)):
            return "outdated"
        if not origin.has_users_words and any(e.protected or e.section in _RULES for e in untrue):
            return "refused"
        old = untrue[0] if untrue else None
        # What was a project's stays so, whichever section the model chose.
        scope = (old and old.project_id) or scope
        outcome = self._review.offer(
            step,
            fact.text,
            fact.section,
            scope,
            caller.project,
            caller.settings,
            replaces=old,
            also_replaces=untrue[1:],
            at=origin.at,
        )
        if old and old.protected and outcome.status == "review":
            withdraw(step, step.repeat_of(fact.text, [scope]), old, caller.settings)
        if outcome.status == "saved":
            self.saved.append(outcome.entry)
            if fact.cues:
                self.cues[outcome.entry] = fact.cues
        return "replaced" if any(not unchanged(step, entry) for entry in untrue) else outcome.status

    def close(self, todo_id: str) -> str:
        todo = self._shown(todo_id)
        if not todo or todo.section != "Todos":
            return "refused"
        if self._is_settled_later(todo):
            return "outdated"
        outcome = self._review.offer(
            self._step,
            todo.text,
            todo.section,
            todo.project_id,
            self._caller.project,
            self._caller.settings,
            replaces=todo,
            context=todo.context,
            done=True,
            at=self._origin.at,
        )
        return "closed" if outcome.status == "saved" else outcome.status

    def _is_settled_later(self, entry: Entry) -> bool:
        """Whether an entry is newer than these words, or the user has since decided on what they proposed."""
        origin, session = self._origin, self._caller.session
        return entry.timestamp > origin.at or self._review.was_decided_since(entry, session, origin.began)

    def _made_untrue(self, fact: Fact, scope: str, *, is_new: bool) -> list[Entry]:
        """The entries that a fact is to replace, the user's own first.

        A project's exception to a learned global preference leaves that standing for the other projects.
        """
        marked = [
            entry
            for entry in filter(None, map(self._shown, fact.replaces))
            if not scope or entry.section != "Preferences" or entry.project_id or entry.protected
        ]
        if is_new and fact.section != "Todos" and not any(entry.protected for entry in marked):
            marked += filter(None, [self._rivals.contradicted_by(fact.text)])
        return sorted(marked, key=lambda entry: not entry.protected)

    def _shown(self, entry_id: str) -> Entry | None:
        """The entry of this id, if the model was shown it as it now is, and may change it."""
        entry = None if self._caller.subagent else self._origin.shown.get(entry_id)
        return unchanged(self._step, entry) if entry and not entry.team else None


def _scope_of(fact: Fact, caller: Caller) -> str:
    """Where a fact goes. A preference is global unless it is marked, or chooses a language to write in."""
    is_local = fact.scope == "project" or (not fact.scope and _CHOOSES_A_LANGUAGE.search(fact.text))
    return scope_for("Conventions" if is_local else fact.section, caller.project, caller.settings)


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
