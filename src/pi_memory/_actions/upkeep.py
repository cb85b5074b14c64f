"""The verbs that no turn waits for: drain, consolidate, write cues, sync, and scheduling them daily."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import msgspec

from pi_memory import _scheduler, _sync
from pi_memory._actions import auto_sync
from pi_memory._actions.caps import try_save_caps
from pi_memory._actions.purge import erase_copies
from pi_memory._actions.transcripts import try_catch_up
from pi_memory._entries.leftovers import clear_leftovers
from pi_memory._errors import PiMemoryError, describe
from pi_memory._learning import due
from pi_memory._learning.consolidate import Consolidator
from pi_memory._learning.cues import CueWriter
from pi_memory._learning.drain import Drain
from pi_memory._learning.queue import Queue
from pi_memory._learning.report import Consolidation, CueReport, LearningReport, RunOptions
from pi_memory._services import Caller, Services
from pi_memory._workspace import files, installation

WAIT_SECONDS = 300.0
"""How long a job that was asked for waits for one that is running. The sidecar's own never wait."""


class Maintenance(msgspec.Struct):
    """What each job of `maintenance` did. It is None for a job that did not run, or that failed."""

    consolidate: Consolidation | None = None
    drain: LearningReport | None = None
    cues: CueReport | None = None
    sync: _sync.SyncReport | None = None
    failures: list[str] = []


def drain(services: Services, caller: Caller, options: RunOptions) -> LearningReport:
    """Learn from the queued sessions. Raises `files.Busy` if another process goes on doing upkeep."""
    if options.reassign:
        caller.require_user("give a session to another helper model")
    if not options.dry_run:
        try_catch_up(services, lambda: options.stopped)  # while the queue still says whose they are
    with _maintenance_lock(services, options):
        report = Drain(services, caller, options).run()
    try_save_caps(services, caller, everywhere=True)
    auto_sync.after_changes(services, caller)
    return report


def consolidate(services: Services, caller: Caller, options: RunOptions) -> Consolidation:
    """Merge repeats and retire what is outdated, if that is due. Raises `files.Busy`, as `drain` does.

    A dry run is always due, and does ask the model.
    """
    with _maintenance_lock(services, options):
        if not options.dry_run:
            clear_leftovers(services.folder)
        if not (options.force or options.dry_run) and (reason := due.why_not_due(services, options)):
            return Consolidation(ran=False, skipped=reason)
        report = Consolidator(services, caller, options).run()
    try_save_caps(services, caller, everywhere=True)
    auto_sync.after_changes(services, caller)
    return report


def write_cues(
    services: Services, caller: Caller, options: RunOptions, scopes: Sequence[str] | None = None
) -> CueReport:
    """Have the helper model write the cues that these scopes, or all, lack. Raises `files.Busy`."""
    return CueWriter(services, caller, options).run(scopes or services.store.scopes())


def sync(
    services: Services,
    caller: Caller,
    url: str | None = None,
    *,
    force: bool = False,
    unattended: bool = False,
) -> _sync.SyncReport:
    """Exchange memory with the git remote. With a `url`, join that remote first."""
    if url is not None or force:
        caller.require_user("choose a remote or force a sync")
    services.flush_topics()
    services.store.history.take_has_recorded()  # this sync sends it, or says why not
    services.ledger.topics()  # adopts the original's ledger, so that it travels too
    on_purge = partial(erase_copies, services, caller)
    if url is None:
        report = _sync.sync(services.store, force=force, unattended=unattended, on_purge=on_purge)
    else:
        report = _sync.join(services.store, url, on_purge=on_purge)
    services.jobs.record_success(auto_sync.JOB)
    try_save_caps(services, caller, everywhere=True)
    return report


def maintenance(services: Services, caller: Caller, options: RunOptions) -> Maintenance:
    """Drain, consolidate, write cues, and sync if that is set up. One that fails does not stop the next."""
    jobs: dict[str, Callable[[], Any]] = {
        # The drain comes first, or what it learns would give the next run work with nothing new.
        "drain": partial(drain, services, caller, options),
        "consolidate": partial(consolidate, services, caller, options),
    }
    if not options.dry_run:
        jobs["cues"] = partial(write_cues, services, caller, dataclasses.replace(options, force=False))
    if _sync.is_set_up(services.folder) and not options.dry_run:
        jobs["sync"] = partial(sync, services, caller)
    done = Maintenance()
    for name, job in jobs.items():
        try:
            setattr(done, name, report := job())
            done.failures += getattr(report, "failures", ())
            services.jobs.record_success(f"Maintenance ({name})")
        except (PiMemoryError, OSError) as error:
            done.failures.append(describe(error))
            if name != "sync":  # which keeps its own last error
                services.jobs.record_failure(f"Maintenance ({name})", "", error)
    return done


def run_what_is_due(services: Services, caller: Caller, options: RunOptions) -> None:
    """The sidecar's own upkeep. It leaves the work to another process that is already at it."""
    with suppress(files.Busy):
        clear_leftovers(services.folder)
        if seconds_until_drain(services) == 0:
            drain(services, caller, options)
        else:
            try_catch_up(services, lambda: options.stopped)
        if not options.stopped and not due.why_not_due(services, options):
            consolidate(services, caller, options)
        write_cues(services, caller, options)


def seconds_until_drain(services: Services) -> float | None:
    """How long until a queued session is due; None when none will be."""
    due_at = Queue(services.folder).next_due()
    return None if due_at is None else max(due_at - time.time(), 0)


def schedule(services: Services, caller: Caller, *, remove: bool, dry_run: bool, kind: str | None) -> str:
    """Install or `remove` the daily `maintenance` job, and return what was done."""
    act = _scheduler.remove if remove else _scheduler.sync
    return act(services.folder, caller.settings, installation.command(), dry_run=dry_run, kind=kind)


def _maintenance_lock(services: Services, options: RunOptions) -> AbstractContextManager[None]:
    return services.folder.lock("maintenance", 0 if options.started_by == "sidecar" else WAIT_SECONDS)
