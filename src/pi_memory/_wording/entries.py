"""Entries, and the changes that are proposed for them, in words."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from pi_memory._actions.cues import EntryCues
from pi_memory._actions.purge import Purged
from pi_memory._entries.model import UNDATED, Entry
from pi_memory._entries.review import USERS_OWN, Outcome, Proposal
from pi_memory._learning.news import Learned
from pi_memory._recall.render import brief
from pi_memory._safety.secrets import mask
from pi_memory._safety.terminal import printable

_DEEDS = {"add": "add", "replace": "change", "forget": "forget"}
PURGE_LIMITS = (
    "It cannot reach your agents' session files, which hold what the model was given, "
    "nor pi-topic-memory's own file, nor git history if sync is set up."
)


def count(number: int, one: str, many: str = "") -> str:
    """A number with its noun: "1 entry", "1,200 entries". `many` is for a plural that is not `one` + "s"."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def place(entry: Entry) -> str:
    """An entry's section and scope: "Findings, project billing"."""
    if entry.team:
        return f"{entry.section}, team"
    return f"{entry.section}, {f'project {project_name(entry.project_id)}' if entry.project_id else 'global'}"


def project_name(project_id: str) -> str:
    """A project's id without its hash: "billing"."""
    return project_id.rpartition("-")[0] or project_id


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
    return "\n\n".join(blocks) or "No entries yet. Save one with `pi-memory remember TEXT`."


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


def cues(cued: EntryCues) -> str:
    """An entry's cues and triggers, one a line; empty if it has none."""
    lines = [f"Cue: {cue}" for cue in cued.cues or ()]
    return "\n".join(lines + [f"Trigger: {trigger}" for trigger in cued.triggers or ()])


def outcome(result: Outcome, deed: str = "Remembered") -> str:
    """What became of a text that was to be saved or forgotten. `deed` is the word for a save."""
    entry = result.entry
    whom = "the team" if entry.team else project_name(entry.project_id) or "every project"
    said = {
        "saved": f"{deed} for {whom}, in {entry.section}",
        "repeat": f"Already remembered for {whom}, in {entry.section}",
        "forgotten": "Hidden for you, and still in the team file" if entry.team else "Forgot",
        "review": f"Waits for the user's review, since {result.reason}",
    }[result.status]
    text = f"{'[x] ' if entry.done else ''}{_context(entry)}{brief(entry.text, 200)}"
    return f"{said}: {text} (id {entry.id}){masking(result)}"


def close_entry(close: Entry) -> str:
    """A hint that what was just saved may correct an earlier entry."""
    return (
        f"A close entry exists: {brief(close.full_text, 200)}\n"
        f"Both are kept. If the new one corrects it, run `pi-memory forget {close.id}`."
    )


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
        advice = "Edit or forget it. Approving or rejecting only takes the mark off."
        return f"Possibly outdated: {waiting.reason}. {advice}\n{_row('Now', entry)}"
    if waiting.action == "conflict":
        head = f"Conflict: {waiting.reason}. Approve keeps both; reject forgets the first."
        return "\n".join([head, _row("First", entry), *(_row("Other", each) for each in waiting.targets)])
    deed = "tick off" if entry.done and waiting.other else _DEEDS[waiting.action]
    head = (
        f"The model wants to {deed} {'your' if is_dispute else 'a'} note ({place(waiting.other or entry)})."
    )
    if entry.team:
        head = f"The team file has a note that is not in use ({entry.section})."
    rows = [head if is_dispute else f"{head} It waits since {waiting.reason}."]
    rows += [_row("Now", each) for each in waiting.targets]
    if not any((old.text, old.context) == (entry.text, entry.context) for old in waiting.targets):
        rows.append(_row("New", entry))
    return "\n".join(rows)


def decision(decided: Proposal, verdict: str) -> str:
    """What the user has decided on a waiting change."""
    if decided.action == "stale":
        said = "Kept"
    elif decided.action == "conflict":
        said = "Forgot the first" if verdict == "reject" else "Kept both"
    elif verdict == "keep-both" and decided.action == "replace":
        said = "Kept both"
    else:
        said = f"{'Rejected' if verdict == 'reject' else 'Approved'} the request to {_DEEDS[decided.action]}"
    return f"{said}: {brief(decided.entry.full_text)}"


def learned(new: Learned) -> str:
    """An entry that a model wrote, and what it replaced."""
    head = f"{'Replaced' if new.replaced else 'Learned'} in {place(new.entry)} ({new.entry.timestamp[:10]})."
    return "\n".join([head, *(_row("Was", old) for old in new.replaced), _row("New", new.entry)])


def _row(label: str, entry: Entry) -> str:
    return f"{label}: {_context(entry)}" + mask(entry.text).replace("\n", "\n     ")


def local_time(at: str) -> str:
    """An ISO time in the local zone. Any other text, such as "never", comes back as it is."""
    with suppress(ValueError, OverflowError, OSError):
        return f"{datetime.fromisoformat(at).astimezone():%Y-%m-%d %H:%M}"
    return at
