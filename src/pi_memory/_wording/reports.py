"""Status, traces and the reports of jobs in words."""

from typing import TYPE_CHECKING

from pi_memory._actions.import_step import Imported
from pi_memory._actions.recall import IN_CONTEXT
from pi_memory._actions.why import Trace, TracedHit
from pi_memory._learning.report import Consolidation, CueReport, LearningReport
from pi_memory._wording.entries import count, listing, local_time

if TYPE_CHECKING:
    from pi_memory import _sync
    from pi_memory._actions.status import Status

_WHY_THIS_TOPIC = {
    "continue": "you said to go on",
    "named": "you named it",
    "closing": "you closed it",
    "switched": "you switched to it",
    "hot": "the prompt repeats its words",
    "stay": "you did not change the subject",
    "unsure": "no other topic fits what you named",
}
_WHY_NO_TOPIC = {
    "off": "none, since topics are off",
    "greeting": "none for a greeting",
    "new": "a new one",
    "continue": "none is open to go on with",
}


def verdict(state: "Status") -> str:
    """Whether memory works: the first line of the status."""
    if state.off:
        return state.off
    if state.problems:
        return f"Memory needs attention: {count(len(state.problems), 'problem')}."
    if not any(each.installed for each in state.agents):
        return "Memory works. To give it to an agent for every session, run `pi-memory install`."
    return "Memory works."


def status(state: "Status") -> list[str]:
    """The details below the verdict: nine lines, since Pi's widget shows ten."""
    process, index, spent = state.sidecar, state.index, state.helper_today
    project = (
        f"{state.project}, {count(state.project_entries, 'entry', 'entries')}, {state.project_memory_file}"
    )
    running = f"running (pid {process.pid})" if process.running else "not running; a session starts it"
    pending = f", {index.pending:,} waiting" if index.pending else ""
    made_by = f", made by {index.embedder}" if index.embedder else ""
    rows = {
        "Holds": f"{count(state.entries, 'entry', 'entries')}, {count(state.topics, 'topic')}; "
        f"{state.review:,} to review",
        "Project": project if state.project else "none",
        "Memory folder": f"{state.agent_dir}; MEMORY.md has {count(state.lines, 'line')}; "
        f"{count(state.overflow_files, 'overflow file')}",
        "Helper model": f"{state.helper_model}; today {count(spent.calls, 'call')}, "
        f"{count(spent.tokens, 'token')}",
        "Learning": f"{count(state.queued_sessions, 'session')} queued; "
        f"last consolidated {local_time(state.last_consolidated or 'never')}",
        "Sync": _sync_state(state.sync) if state.sync else "not set up",
        "Search index": f"{state.embedder}; {count(index.chunks, 'chunk')}{pending}, "
        f"generation {index.generation}{made_by}",
        "Background": f"{running}; {process.socket}",
        "Command": state.command,
    }
    return [f"{name + ':':<15}{value}" for name, value in rows.items()]


def cues(report: CueReport) -> str:
    """How many entries got their cues, and why others wait."""
    return "\n".join([f"Wrote the cues of {count(report.written, 'entry', 'entries')}.", *report.notes])


def agents(state: "Status") -> str:
    """A further line of the status, for the command line."""
    states = [
        f"{each.name} {'live' if each.live else 'not live' if each.installed else 'not connected'}"
        for each in state.agents
    ]
    cure = (
        ". `pi-memory install AGENT` connects one" if not all(each.installed for each in state.agents) else ""
    )
    return f"{'Agents:':<15}{', '.join(states) or 'none found'}{cure}"


def summary(state: "Status") -> str:
    """The state of memory in one line."""
    problems = f", {count(len(state.problems), 'problem')}" if state.problems else ""
    return f"pi-memory: {count(state.entries, 'entry', 'entries')}, {count(state.topics, 'topic')}{problems}"


def _sync_state(state: "_sync.SyncState") -> str:
    waiting = f"{count(len(state.waiting), 'file')} waiting" if state.waiting else "nothing waiting"
    offline = "; offline" if state.offline else ""
    return f"{state.remote}; last sync {local_time(state.last_sync or 'never')}; {waiting}{offline}"


def trace(turn: Trace) -> str:
    """What a prompt got, what it nearly got, and why."""
    topic = _WHY_NO_TOPIC.get(turn.how, "none")
    if turn.topic:
        topic = f"{turn.title} ({turn.topic}), since {_WHY_THIS_TOPIC.get(turn.how, 'this prompt opened it')}"
    mode = "" if turn.semantic or not (turn.injected or turn.misses) else ", by words alone"
    lines = [
        f"Prompt: {turn.prompt}",
        f"Topic: {topic}{'; the model was given its card' if turn.card else ''}",
    ]
    if turn.related:
        lines.append(f"Possibly related: {turn.related}")
    if known := [hit for hit in (*turn.injected, *turn.misses) if hit.reason == IN_CONTEXT]:
        lines += ["Relevant, and the model has it already:", *map(_scored, known)]
    head = f"Recalled (relevance of {turn.min_relevance:g} or more{mode}):"
    added = [hit for hit in turn.injected if hit not in known]
    lines += [head if added else f"{head} nothing{' more' if known else ''}", *map(_scored, added)]
    if missed := [hit for hit in turn.misses if hit not in known]:
        lines += ["Near misses:", *map(_scored, missed)]
    if turn.withdrawn:
        lines.append(f"The model was told that these are gone: {', '.join(turn.withdrawn)}")
    return "\n".join([*lines, "Time: " + ", ".join(f"{step} {ms:.1f} ms" for step, ms in turn.ms.items())])


def _scored(hit: TracedHit) -> str:
    scores = f"relevance {hit.relevance:.2f} (meaning {hit.semantic:.2f}, words {hit.lexical:.2f})"
    cue = f'by the cue "{hit.cue}"' if hit.cue else ""
    words = f"by the words {', '.join(hit.words)}" if hit.words else ""
    return f"  {hit.id}  {hit.text}\n      {'; '.join(filter(None, (cue, words, scores, hit.reason)))}"


def imported(report: Imported, dry_run: bool) -> str:
    """The counts of an import, or the cost of queued sessions."""
    if report.sessions:
        queued = f"{'Would queue' if dry_run else 'Queued'} {count(report.sessions, 'session')}."
        start = "" if dry_run else " `pi-memory learn` starts now."
        return f"{queued} {cost_of_sessions(report)}{start}"
    counts = (
        f"{'Would import' if dry_run else 'Imported'} {count(report.entries, 'entry', 'entries')} and "
        f"{count(report.topics, 'topic')}; {count(report.repeats, 'repeat')} skipped, "
        f"{report.review:,} held for review, {len(report.refused):,} refused."
    )
    shown = [listing(report.added), ""] if dry_run and report.added else []
    left_out = ["Left out:", *(f"  {line}" for line in report.left_out)] if report.left_out else []
    return "\n".join([*shown, counts, *report.refused, *left_out])


def cost_of_sessions(report: Imported) -> str:
    """What learning from imported sessions will cost."""
    days = f" Its daily limit spreads that over about {report.days:,} days." if report.days > 1 else ""
    return (
        f"Learning takes about {count(report.tokens, 'token')}, answers included, "
        f"in {count(report.calls, 'call')} to the helper model.{days}"
    )


def consolidation(done: Consolidation, dry_run: bool) -> str:
    """The counts of a consolidation, after a dry run's diff."""
    if not done.ran:
        return f"Consolidation skipped: {done.skipped}."
    head = (
        f"{'Consolidation would have' if dry_run else 'Consolidation:'} {done.merged:,} merged, "
        f"{done.replaced:,} replaced, {done.retired:,} retired, {done.refiled:,} moved into MEMORY.md, "
        f"{done.held:,} held for review."
    )
    return "\n".join(filter(None, [done.diff.rstrip(), head, *done.notes]))


def learning(done: LearningReport, dry_run: bool) -> str:
    """What was learned from the queued sessions, and why some still wait."""
    sessions = count(done.sessions, "session")
    if dry_run:
        return "\n".join(
            [f"Learning would read {sessions}, about {count(done.tokens, 'token')}.", *done.notes]
        )
    others = {
        "replaced": done.replaced,
        "ticked off": done.closed,
        "held for review": done.held,
        "known already": done.repeats,
        "outdated": done.outdated,
        "refused": done.refused,
    }
    counts = ", ".join([f"{done.learned:,} learned", *(f"{n:,} {what}" for what, n in others.items() if n)])
    left = f" {count(queued, 'session')} still queued." if (queued := done.waiting + done.failed) else ""
    return "\n".join([f"Read {sessions}: {counts}.{left}", *done.notes])


def sync(done: "_sync.SyncReport") -> str:
    """What a sync received and sent."""
    conflicts = (
        f" {count(done.conflicts, 'entry', 'entries')} edited on two machines: see `pi-memory review`."
    )
    counts = f"{done.received:,} received, {done.sent:,} sent"
    return f"Synced with {done.remote}: {counts}.{conflicts if done.conflicts else ''}"
