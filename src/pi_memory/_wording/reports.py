"""Status, traces and the reports of jobs in words."""

from typing import TYPE_CHECKING

from pi_memory._facade.trace import Trace, Weighed
from pi_memory._facade.transfer import Imported
from pi_memory._wording.entries import count, local_time

if TYPE_CHECKING:
    from pi_memory import _learning, _sync
    from pi_memory._facade.status import Status


def status(state: "Status") -> list[str]:
    """At most the ten lines that Pi's widget shows. Problems are not among them."""
    sidecar, index, spent = state.sidecar, state.index, state.helper_today
    project = (
        f"{state.project}, {count(state.project_entries, 'entry', 'entries')}, {state.project_memory_file}"
    )
    running = f"running (pid {sidecar.pid})" if sidecar.running else "not running"
    rows = {
        "Memory folder": state.agent_dir,
        "Entries": f"{state.entries:,}; MEMORY.md has {count(state.lines, 'line')}; "
        f"{count(state.overflow_files, 'overflow file')}; {count(state.topics, 'topic')}",
        "Project": project if state.project else "none",
        "Upkeep": f"last consolidated {local_time(state.last_consolidated or 'never')}; "
        f"{count(state.queued_sessions, 'session')} queued; {state.review:,} to review",
        "Sidecar": f"{running}, {sidecar.socket}",
        "Embedder": state.embedder,
        "Vector index": f"generation {index.generation}, {count(index.chunks, 'chunk')}"
        + f", {index.pending:,} waiting" * bool(index.pending)
        + f", by {index.embedder}" * bool(index.embedder),
        "Helper": f"{state.helper_model}; today {count(spent.calls, 'call')}, {count(spent.tokens, 'token')}",
        "Sync": _sync_state(state.sync) if state.sync else "not set up",
        "CLI": state.command,
    }
    return [f"{name + ':':<15}{value}" for name, value in rows.items()]


def summary(state: "Status") -> str:
    problems = f", {count(len(state.problems), 'problem')}" * bool(state.problems)
    return f"pi-memory: {count(state.entries, 'entry', 'entries')}, {count(state.topics, 'topic')}{problems}"


def _sync_state(state: "_sync.SyncState") -> str:
    waiting = f"{count(len(state.waiting), 'file')} waiting" if state.waiting else "nothing waiting"
    return f"{state.remote}; last sync {local_time(state.last_sync or 'never')}; {waiting}"


def trace(turn: Trace) -> str:
    topic = f"{turn.title} ({turn.topic}), by {turn.how}, score {turn.score:.2f}" if turn.topic else turn.how
    mode = "" if turn.semantic or not (turn.injected or turn.misses) else ", by words alone"
    lines = [f"Prompt: {turn.prompt}", f"Topic: {topic}{'; its card went in' * turn.card}"]
    lines.append(f"Injected (threshold {turn.min_relevance:g}{mode}):{' nothing' * (not turn.injected)}")
    lines += map(_weighed, turn.injected)
    lines += ["Near misses:", *map(_weighed, turn.misses)] * bool(turn.misses)
    lines += [f"Withdrawn: {', '.join(turn.withdrawn)}"] * bool(turn.withdrawn)
    return "\n".join([*lines, "Time: " + ", ".join(f"{step} {ms:.1f} ms" for step, ms in turn.ms.items())])


def _weighed(hit: Weighed) -> str:
    scores = f"relevance {hit.relevance:.2f} (meaning {hit.semantic:.2f}, words {hit.lexical:.2f})"
    return f"  {hit.id}  {hit.text}\n      {scores}{f'; {hit.reason}' * bool(hit.reason)}"


def imported(report: Imported, dry_run: bool) -> str:
    if report.sessions:
        return (
            f"{'Would queue' if dry_run else 'Queued'} {count(report.sessions, 'session')}. "
            f"Learning sends about {count(report.tokens, 'token')} to the helper model, "
            "within its daily limit. `pi-memory drain-shutdown-queue` starts now."
        )
    return (
        f"{'Would import' if dry_run else 'Imported'} {count(report.entries, 'entry', 'entries')} and "
        f"{count(report.topics, 'topic')}; {count(report.repeats, 'repeat')} skipped, "
        f"{report.review:,} held for review, {len(report.refused):,} refused."
    )


def consolidation(done: "_learning.Consolidation", dry_run: bool) -> str:
    if not done.ran:
        return f"Consolidation skipped: {done.skipped}."
    head = (
        f"{'Consolidation would have' if dry_run else 'Consolidation:'} {done.merged:,} merged, "
        f"{done.replaced:,} replaced, {done.retired:,} retired, {done.refiled:,} moved into MEMORY.md, "
        f"{done.held:,} held for review."
    )
    return "\n".join(filter(None, [done.diff.rstrip(), head, *done.notes]))


def drain(done: "_learning.Report", dry_run: bool) -> str:
    if dry_run:
        head = f"The drain would read {count(done.sessions, 'session')}, about {count(done.tokens, 'token')}."
    else:
        head = (
            f"Drain: {count(done.sessions, 'session')} read; {done.learned:,} learned, "
            f"{done.replaced:,} replaced, {done.held:,} held for review, {count(done.repeats, 'repeat')}, "
            f"{done.refused:,} refused; {done.waiting + done.failed:,} still queued."
        )
    return "\n".join([head, *done.notes])


def sync(done: "_sync.SyncReport") -> str:
    conflicts = (
        f" {count(done.conflicts, 'entry', 'entries')} edited on two machines: see `pi-memory review`."
    )
    counts = f"{done.received:,} received, {done.sent:,} sent"
    return f"Synced with {done.remote}: {counts}.{conflicts * bool(done.conflicts)}"
