"""History in words: who changed what, and what an undo takes back."""

from collections.abc import Sequence
from itertools import groupby

from pi_memory._actions.undo import Undone
from pi_memory._entries.history import Change, Snapshot
from pi_memory._recall.render import brief
from pi_memory._wording.entries import local_time, project_name

_CHANGES_SHOWN = 10
_AUTHORS = {
    "user": "you",
    "hand": "you, in the file",
    "agent": "the agent",
    "drain": "the helper model, after a session",
    "compaction": "the agent, at a compaction",
    "consolidate": "the helper model, while tidying",
    "tracker": "topic tracking",
    "sync": "a sync",
}
_DEEDS = {
    "add": "added",
    "edit": "changed",
    "remove": "removed",
    "forget": "forgot",
    "purge": "erased",
    "keep": "kept",
    "reject": "rejected",
    "resolve": "settled",
    "conflict": "found two wordings of",
    "configure": "set",
    "link": "linked",
    "hide": "hid",
    "allow": "allowed",
}
_UNSHOWN_FIELDS = ("timestamp", "lastUpdated", "file", "place", "typed", "userTitle")
_FIELD_NAMES = {"project_id": "project", "derivedFrom": "grew out of", "mergedFrom": "merged from"}
_FLAG_WORDS = {"user": ("no longer marked as yours", "now protected"), "done": ("reopened", "ticked off")}
"""What a flag's change is called: when it is cleared, and when it is set."""


def author(who: str) -> str:
    """Who made a change, as the user would say it."""
    return _AUTHORS.get(who, who)


def history(changes: Sequence[Change]) -> str:
    """Changes grouped by step, each step with its time and author."""
    blocks = []
    for _, group in groupby(changes, lambda change: change.step):
        first = (step := list(group))[0]
        session = f" in session {first.session}" if first.session else ""
        session += f" through {brief(first.client)}" if first.client else ""
        head = f"{local_time(first.at)}  step {first.step}  by {author(first.who)}{session}"
        blocks.append("\n  ".join([f"{head}: {brief(first.why)}", *_lines(step)]))
    return "\n".join(blocks) or "No changes on record."


def to_undo(step: Sequence[Change]) -> str:
    """A step that the user is about to take back."""
    return "\n  ".join([f"{local_time(step[0].at)}, by {author(step[0].who)}:", *_lines(step)])


def undone(result: Undone) -> str:
    """What an undo took back, and what it left."""
    kept = [f"Kept as changed since: {', '.join(result.kept[:_CHANGES_SHOWN])}"] if result.kept else []
    return "\n  ".join([f"Undid step {result.step} ({brief(result.why)}).", *_lines(result.changes), *kept])


def _lines(step: Sequence[Change]) -> list[str]:
    lines = []
    for change in step[:_CHANGES_SHOWN]:
        deed = f"{_DEEDS.get(change.op, change.op)} {change.kind} {change.id}"
        difference = _difference(change.before or {}, change.after or {})
        lines.append(f"{deed}: {difference}" if difference else deed)
    if len(step) > _CHANGES_SHOWN:
        lines.append(f"and {len(step) - _CHANGES_SHOWN:,} more")
    return lines


def _difference(before: Snapshot, after: Snapshot) -> str:
    if not (before and after):
        state = before or after
        context = f"({state['context']}) " if state.get("context") and "text" in state else ""
        return brief(context + str(state.get("text") or state.get("title") or ""))
    fields = [key for key in after if before.get(key) != after[key] and key not in _UNSHOWN_FIELDS]
    said = "; ".join(_field_change(key, before.get(key), after[key]) for key in fields)
    is_same_text = "text" in after and "text" not in fields
    return f"{said} ({brief(str(after['text']), 60)})".lstrip() if is_same_text else said


def _field_change(key: str, old: object, new: object) -> str:
    if key in _FLAG_WORDS:
        return _FLAG_WORDS[key][bool(new)]
    if key == "project_id":
        old, new = (project_name(str(id_)) if id_ else "every project" for id_ in (old, new))
    return f"{_FIELD_NAMES.get(key, key)} {_value(old)} → {_value(new)}"


def _value(value: object) -> str:
    if isinstance(value, list):
        has_texts = value and isinstance(value[-1], dict)
        value = value[-1].get("text") if has_texts else ", ".join(map(str, value))
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, ""):
        return "nothing"
    return f'"{brief(value)}"' if isinstance(value, str) else brief(str(value))
