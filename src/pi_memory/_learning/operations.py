"""What a model may ask of consolidation: operations on the ids that it was shown, each checked by code."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import msgspec

from pi_memory._entries.model import Entry
from pi_memory._entries.review import Review
from pi_memory._entries.step import Step
from pi_memory._learning import prompts
from pi_memory._learning.intake import passes_gate, unchanged, withdraw
from pi_memory._learning.replies import json_in
from pi_memory._safety.secrets import mask
from pi_memory._workspace.settings import Settings

Group = Sequence[Entry]
FEW_DROPS, MAX_DROPPED_SHARE = 3, 1 / 3
_WORD = re.compile(r"[a-z0-9]+(?:[._/:-]+[a-z0-9]+)*")
_LITERAL = re.compile(r"[0-9_/]")
_FORGED = re.compile(r"\[user\]", re.I)


class _Merge(msgspec.Struct, tag_field="op", tag="merge"):
    ids: list[str]
    text: str | None = None


class _Replace(msgspec.Struct, tag_field="op", tag="replace"):
    old: str
    by: str


class _Retire(msgspec.Struct, tag_field="op", tag="retire"):
    id: str


class Operation(msgspec.Struct, frozen=True):
    """One change that a model asked for and that passed the checks: entries to drop, and one to keep."""

    kind: Literal["merged", "replaced", "retired", "contested"]
    """Contested: the one to drop was to replace the user's entry, which is kept until they have decided."""
    drop: tuple[Entry, ...]
    keep: Entry | None = None
    text: str = ""
    """The kept entry's new text, if it is to have one."""


def render(groups: Sequence[Group]) -> str:
    """The groups of similar entries, as the model is shown them."""

    def shown(entry: Entry) -> str:
        return prompts.fenced(
            "entry", mask(entry.text), id=entry.id, section=entry.section, date=entry.timestamp[:10]
        )

    listed = (prompts.with_contexts((entry.context, shown(entry)) for entry in group) for group in groups)
    return "\n\n".join(prompts.enclosed("group", entries) for entries in listed)


def parse(reply: str, groups: Sequence[Group]) -> tuple[list[Operation], int]:
    """The valid operations, and how many others there were. A reply without whole JSON counts as one."""
    if not (values := json_in(prompts.unfenced(reply))):
        return [], 1
    listed: list[object] = []
    for value in values:
        inner = value.get("operations", value) if isinstance(value, dict) else value
        listed += inner if isinstance(inner, list) else [inner]
    valid = []
    for item in listed:
        with suppress(ValueError):
            asked = msgspec.convert(item, _Merge | _Replace | _Retire)
            checked = (_check(asked, {entry.id: entry for entry in group}) for group in groups)
            if operation := next(filter(None, checked), None):
                valid.append(operation)
    return valid, len(listed) - len(valid)


def _check(asked: _Merge | _Replace | _Retire, group: dict[str, Entry]) -> Operation | None:
    """The operation, if all its ids are of this group and it is allowed."""

    def in_one_context(*ids: str) -> bool:
        return group.keys() >= set(ids) and len({group[id_].context for id_ in ids}) == 1

    match asked:
        case _Merge(ids, text) if len(set(ids)) > 1 and in_one_context(*ids):
            return _merge([group[id_] for id_ in dict.fromkeys(ids)], _FORGED.sub("", text or "").strip())
        case _Replace(old, by) if old != by and in_one_context(old, by):
            if group[old].protected and not group[by].protected and passes_gate(group[by].text):
                return Operation("contested", (group[by],), group[old])
            if group[by].timestamp[:10] < group[old].timestamp[:10] and not group[by].protected:
                return None  # it may be from an old session that was imported late
            return Operation("replaced", (group[old],), group[by])
        case _Retire(id_) if id_ in group and group[id_].section == "Todos":
            return Operation("retired", (group[id_],))
    return None


def _merge(entries: Sequence[Entry], text: str) -> Operation | None:
    """The merge of these entries, or None if it would lose a number, a path or an identifier.

    The user's own wording always survives, in place of the model's `text`.
    """
    literals = {w for entry in entries for w in _WORD.findall(entry.text.lower()) if _LITERAL.search(w)}

    def complete(text: str) -> bool:
        return literals <= set(_WORD.findall(text.lower()))

    own, sizes = [entry for entry in entries if entry.protected], [len(entry.text) for entry in entries]
    keep: Entry | None
    # A finding may quote a tool's output, so its words never flow into a rule.
    sections = {entry.section for entry in entries}
    if text and not own and not ("Findings" in sections and sections & {"Preferences", "Conventions"}):
        fits = max(sizes) / 2 <= len(text) <= 2 * sum(sizes) and passes_gate(text)
        if not (fits and complete(text) and any(_restates(text, entry) for entry in entries)):
            return None
        keep = max(entries, key=lambda entry: (entry.section != "Todos", entry.timestamp))
    else:
        whole = [entry for entry in own or entries if complete(entry.text)]
        keep, text = max(whole, key=lambda e: (e.section != "Todos", len(e.text)), default=None), ""
    drop = tuple(entry for entry in entries if entry is not keep and not entry.protected)
    return Operation("merged", drop, keep, text) if keep and drop else None


def _restates(text: str, entry: Entry) -> bool:
    """Whether it keeps half of the entry's terms, as "the merged text" or a refusal does not."""
    from pi_memory._recall.tokens import tokens

    terms = set(tokens(entry.text))
    return 2 * len(terms.intersection(tokens(text))) >= len(terms)


def is_plausible(operations: Sequence[Operation], entries: int) -> bool:
    """Whether a scope of so many entries would keep enough. A model that drops more has gone wrong."""
    dropped = {entry.id for operation in operations for entry in operation.drop}
    return len(dropped) <= max(FEW_DROPS, entries * MAX_DROPPED_SHARE)


def apply(step: Step, review: Review, operations: Sequence[Operation], settings: Settings) -> Counter[str]:
    """Carry out each operation whose entries are all still as the model saw them."""
    counts, kept = Counter[str](), set[str]()
    for operation in operations:
        drop = [live for entry in operation.drop if (live := unchanged(step, entry))]
        keep = operation.keep and unchanged(step, operation.keep)
        if len(drop) < len(operation.drop) or (not keep if operation.keep else drop[0].id in kept):
            continue
        if keep and operation.kind == "contested":
            [rival] = drop
            outcome = review.offer(
                step,
                rival.text,
                keep.section,
                keep.project_id,
                None,
                settings,
                replaces=keep,
                at=rival.timestamp,
                context=keep.context,
            )
            if outcome.status == "review":
                counts["held"] += 1
                withdraw(step, None if rival.id in kept else rival, keep, settings)
            continue
        if keep and operation.text:
            if step.repeat_of(operation.text, ["", keep.project_id], context=keep.context) not in (
                None,
                keep,
                *drop,
            ):
                continue  # all of them would go, for an entry that the operation does not name
            outcome = review.offer(
                step,
                operation.text,
                keep.section,
                keep.project_id,
                None,
                settings,
                replaces=keep,
                why="merged",
                context=keep.context,
            )
            if outcome.status in ("review", "forgotten"):
                counts["held"] += outcome.status == "review"
                continue
            # The text may be that of another of them, which then is the one that stays.
            counts["merged"] += outcome.entry.id != keep.id
            keep = outcome.entry
        why = "" if keep else "the todo is no longer open"
        successor = {"merged_into" if operation.kind == "merged" else "replaced_by": keep.id} if keep else {}
        for entry in drop:
            if not keep or entry.id != keep.id:
                waits = review.retract(step, entry, settings, "remove", why, **successor)
                counts["held" if waits else operation.kind] += 1
        if keep:
            kept.add(keep.id)
    return counts
