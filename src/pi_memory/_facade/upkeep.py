"""The jobs that no turn waits for: consolidate, drain, sync, and having them scheduled."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from pi_memory import _scheduler, _sync
from pi_memory._errors import PiMemoryError, describe
from pi_memory._facade import caps, undoing
from pi_memory._facade.core import View
from pi_memory._learning import Consolidation, Report
from pi_memory._llm import Bridge
from pi_memory._workspace import installation


class Maintenance(msgspec.Struct):
    """What each job did. One that fails does not keep the next from running."""

    consolidate: Consolidation | None = None
    drain: Report | None = None
    sync: _sync.SyncReport | None = None
    failures: list[str] = []


@dataclass(frozen=True)
class Upkeep:
    view: View
    progress: Callable[[str], None] | None = None

    def consolidate(self, *, force: bool, cron: bool, dry_run: bool) -> Consolidation:
        view = self.view
        view.core.folder.create()
        done = view.core.learner.consolidate(
            view.settings, force=force, cron=cron, dry_run=dry_run, progress=self.progress
        )
        self._changed()
        return done

    def drain(self, *, cron: bool, dry_run: bool) -> Report:
        view = self.view
        done = view.core.learner.drain(
            view.settings, automatic=False, cron=cron, dry_run=dry_run, progress=self.progress
        )
        self._changed()
        return done

    def maintenance(self, *, force: bool, cron: bool, dry_run: bool) -> Maintenance:
        jobs: dict[str, Callable[[], Any]] = {
            # First, or what it learns would give the next run work with nothing new.
            "drain": partial(self.drain, cron=cron, dry_run=dry_run),
            "consolidate": partial(self.consolidate, force=force, cron=cron, dry_run=dry_run),
        }
        if _sync.is_set_up(self.view.core.folder) and not dry_run:
            jobs["sync"] = self.sync
        done = Maintenance()
        for name, job in jobs.items():
            try:
                setattr(done, name, report := job())
                done.failures += getattr(report, "failures", ())
            except (PiMemoryError, OSError) as error:
                done.failures.append(describe(error))
        return done

    def when_due(self, bridge: Bridge | None, stop: threading.Event) -> None:
        """What the sidecar does by itself. Raises `files.Busy` when another process is at it."""
        learner, settings = self.view.core.learner, self.view.settings
        done: list[Report | Consolidation] = []
        if self.seconds_to_drain() == 0:
            done.append(learner.drain(settings, automatic=True, bridge=bridge, stop=stop))
        if not stop.is_set() and learner.consolidation_due():
            done.append(learner.consolidate(settings, automatic=True, bridge=bridge, stop=stop))
        for failure in (failure for report in done for failure in report.failures):
            self.view.core.log(failure)
        if done:
            self._changed()

    def seconds_to_drain(self) -> float | None:
        due = self.view.core.learner.next_due()
        return None if due is None else max(due - time.time(), 0)

    def sync(self, url: str | None = None, *, force: bool = False) -> _sync.SyncReport:
        """With a `url`, join that remote first."""
        view, erase = self.view, partial(undoing.erase_traces, self.view)
        if (url is not None or force) and not view.actor.is_user:
            raise PiMemoryError("Only the user can choose a remote or force a sync.")
        view.core.ledger.topics()  # adopts the original's ledger, so that it travels too
        if url is None:
            done = _sync.sync(view.core.store, force=force, on_purge=erase)
        else:
            done = _sync.join(view.core.store, url, on_purge=erase)
        self._changed()
        return done

    def schedule(self, *, remove: bool, dry_run: bool, kind: str | None) -> str:
        act = _scheduler.remove if remove else _scheduler.sync
        return act(
            self.view.core.folder, self.view.settings, installation.command(), dry_run=dry_run, kind=kind
        )

    def _changed(self) -> None:
        self.view.core.logged(lambda: caps.refresh(self.view, everywhere=True))
