"""Entries and their changes in words."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby

from pi_memory._actions.purge import Purged
from pi_memory._actions.undo import Undone
from pi_memory._entries.history import Change, Snapshot
from pi_memory._entries.model import UNDATED, Entry
from pi_memory._entries.review import USERS_OWN, Outcome, Proposal
from pi_memory._learning.news import Learned
from pi_memory._recall.render import brief
from pi_memory._safety.secrets import mask
from pi_memory._safety.terminal import printable

_CHANGES_SHOWN = 10
_DEEDS = {"add": "add", "replace": "change", "forget": "forget"}
_UNSHOWN_FIELDS = ("timestamp", "lastUpdated", "file", "place", "typed")
_FLAG_WORDS = {"user": ("no longer marked as yours", "now protected"), "done": ("reopened", "ticked off")}
"""What a flag's change is called: when it is cleared, and when it is set."""
PURGE_LIMITS = (
    "It cannot reach your agents' session files, which hold what the model was given, "
    "nor the original extension's ledger, "
    "nor git history if sync is set up."
)


def count(number: int, one: str, many: str = "") -> str:
    """A number with its noun: "1 entry", "1,200 entries". `many` is for a plural that is not `one` + "s"."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def place(entry: Entry) -> str:
    """An entry's section and scope: "Findings, project billing"."""
    if entry.team:
        return f"{entry.section}, team"
    scope = (
        f"project {entry.project_id.rpartition('-')[0] or entry.project_id}" if entry.project_id else "global"
    )
    return f"{entry.section}, {scope}"


def line(entry: Entry, chars: int = 0) -> str:
    """An entry with its id, flags and context: whole, or cut to one line with `chars` of its text."""
    text = brief(entry.text, chars) if chars else mask(entry.text).replace("\n", "\n    ")
    flags = ("[x] " if entry.done else "") + ("[team] " if entry.team else "[user] " if entry.user else "")
    stale = f" [possibly outdated: {brief(entry.stale, 400)}]" if entry.stale else ""
    return f"{entry.id}  {flags}{_context(entry)}{text}{stale}"


def _context(entry: Entry) -> str:
    """What goes before an entry's text to show its context: "(Never) "."""
    return f"({printable(mask(entry.context))}) " if entry.context else ""


def listing(entries: Sequence[Entry]) -> str:
    """Entries grouped by scope and section."""
    groups: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.project_id, entry.section), []).append(entry)
    blocks = ("\n  ".join([place(group[0]), *map(line, group)]) for group in groups.values())
    return "\n\n".join(blocks) or "No entries yet. Save one with `remember`."


def stale_listing(entries: Sequence[Entry], *, with_advice: bool) -> str:
    """What a check against the repository found."""
    if not entries:
        return "No entry names anything that the repository has lost."
    advice = (
        "Edit or forget each. For one that still holds, `pi-memory review approve ID` takes the mark off."
    )
    return "\n".join([*(line(entry, 200) for entry in entries), *([advice] if with_advice else [])])


def details(entry: Entry) -> str:
    """One entry, with where and when it was saved."""
    when = "" if entry.timestamp == UNDATED else f", {entry.timestamp[:10]}"
    return f"{line(entry)}\n({place(entry)}{when}; {entry.file})"


def outcome(result: Outcome) -> str:
    """What became of a text that was to be saved or forgotten."""
    entry = result.entry
    said = {
        "saved": f"Saved in {place(entry)} ({entry.file})",
        "repeat": f"Already in {place(entry)}",
        "forgotten": "Hidden for you, and still in the team file" if entry.team else "Forgot",
        "review": f"Waits for the user's review, since {result.reason}",
    }[result.status]
    return f"{said}: {line(entry, 200)}{masking(result)}"


def masking(result: Outcome) -> str:
    """A further line on the secrets that were masked, if any were."""
    kinds = ", ".join(dict.fromkeys(result.masked))
    return f"\nMasked {count(len(result.masked), 'secret')} as [REDACTED]: {kinds}." if kinds else ""


def purged(result: Purged) -> str:
    """The confirmation of a purge, with what it cannot reach."""
    copies = f" and {count(len(result.copies), 'copy', 'copies')} of it" if result.copies else ""
    done = f"Purged {result.entry.id}{copies} from the files, history, index and logs. {PURGE_LIMITS}"
    return f"{done}\n{result.warning}" if result.still_in else done


def proposal(waiting: Proposal) -> str:
    """A change that waits for review, after the id by which it is approved or rejected."""
    return f"{waiting.id}  " + question(waiting).replace("\n", "\n  ")


def question(waiting: Proposal) -> str:
    """What a waiting change would do, and why it waits."""
    entry, is_dispute = waiting.entry, waiting.reason == USERS_OWN
    if waiting.action == "stale":
        advice = "Edit or forget it; either verdict only takes the mark off."
        return f"Possibly outdated: {waiting.reason}. {advice}\n{_row('Now', entry)}"
    if waiting.action == "conflict":
        head = f"Conflict: {waiting.reason}. Approve keeps both; reject forgets the first."
        return "\n".join([head, _row("First", entry), *(_row("Other", each) for each in waiting.targets)])
    deed = "tick off" if entry.done and waiting.other else _DEEDS[waiting.action]
    head = (
        f"The model wants to {deed} {'your' if is_dispute else 'a'} note ({place(waiting.other or entry)})."
    )
    rows = [head if is_dispute else f"{head} It waits since {waiting.reason}."]
    rows += [_row("Now", each) for each in waiting.targets]
    if not any((old.text, old.context) == (entry.text, entry.context) for old in waiting.targets):
        rows.append(_row("New", entry))
    return "\n".join(rows)


def learned(new: Learned) -> str:
    """An entry that a model wrote, and what it replaced."""
    head = f"{'Replaced' if new.replaced else 'Learned'} in {place(new.entry)} ({new.entry.timestamp[:10]})."
    return "\n".join([head, *(_row("Was", old) for old in new.replaced), _row("New", new.entry)])


def _row(label: str, entry: Entry) -> str:
    return f"{label}: {_context(entry)}" + mask(entry.text).replace("\n", "\n     ")


def history(changes: Sequence[Change]) -> str:
    """Changes grouped by step, each step with its time and author."""
    blocks = []
    for _, group in groupby(changes, lambda change: change.step):
        first = (step := list(group))[0]
        session = f" in session {first.session}" if first.session else ""
        session += f" through {brief(first.client)}" if first.client else ""
        head = f"{local_time(first.at)}  step {first.step}  by {first.who}{session}: {brief(first.why)}"
        blocks.append("\n  ".join([head, *_changes(step)]))
    return "\n".join(blocks) or "No changes on record."


def undone(result: Undone) -> str:
    """What an undo took back, and what it left."""
    kept = [f"Kept as changed since: {', '.join(result.kept[:_CHANGES_SHOWN])}"] if result.kept else []
    return "\n  ".join([f"Undid step {result.step} ({brief(result.why)}).", *_changes(result.changes), *kept])


def local_time(at: str) -> str:
    """An ISO time in the local zone. Any other text, such as "never", comes back as it is."""
    with suppress(ValueError, OverflowError, OSError):
        return f"{datetime.fromisoformat(at).astimezone():%Y-%m-%d %H:%M}"
    return at


def _changes(step: Sequence[Change]) -> list[str]:
    lines = [
        f"{c.op} {c.kind} {c.id}: {_difference(c.before or {}, c.after or {})}" for c in step[:_CHANGES_SHOWN]
    ]
    if len(step) > _CHANGES_SHOWN:
        lines.append(f"and {len(step) - _CHANGES_SHOWN:,} more")
    return lines


def _difference(before: Snapshot, after: Snapshot) -> str:
    if not (before and after):
        state = before or after
        context = f"({state['context']}) " if state.get("context") and "text" in state else ""
        return brief(context + str(state.get("text") or state.get("title") or ""))
    fields = [key for key in after if before.get(key) != after[key] and key not in _UNSHOWN_FIELDS]
    return "; ".join(_field_change(key, before.get(key), after[key]) for key in fields)


def _field_change(key: str, old: object, new: object) -> str:
    if key in _FLAG_WORDS:
        return _FLAG_WORDS[key][bool(new)]
    return f"{key} {_value(old)} → {_value(new)}"


def _value(value: object) -> str:
    if isinstance(value, list) and value and isinstance(value[-1], dict):
        value = value[-1].get("text")
    return f'"{brief(value)}"' if isinstance(value, str) else brief(str(value))
