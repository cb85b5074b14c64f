"""The sidecar's clock: start upkeep when it is due, and tell when the sidecar has been idle long enough."""

import dataclasses
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pi_memory._actions import upkeep
from pi_memory._entries.model import Actor
from pi_memory._learning.report import RunOptions
from pi_memory._llm.route import route_of, with_helper_of
from pi_memory._services import Caller, Services
from pi_memory._workspace.settings import STARTED_BY_SESSION, Settings, load

_RETRY_SECONDS = 60.0


def own_settings(folder: Path, cwd: Path | None) -> Settings:
    """The settings for work that brings none: a frame without `env`, or a session queued without a route.

    A helper model that is named only in the environment of the session that happened to start the sidecar
    is that session's alone, so here it comes from the user's settings file. HELPER_MODEL=off is honoured.
    """
    settings = load(os.environ, cwd, folder)
    if not os.environ.get(STARTED_BY_SESSION):
        return settings
    settings = dataclasses.replace(settings, off=False)
    if route_of(settings).kind == "off":
        return settings
    return with_helper_of(settings, load({"PI_CODING_AGENT_DIR": str(settings.pi_dir)}, None, folder))


class Clock:
    """Decides when upkeep runs and when the sidecar exits. Any thread may call it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._idle_seconds = services.settings.idle_minutes * 60
        self._active_at = time.monotonic()
        self._requests_running = 0
        self._upkeep_at = math.inf
        self._upkeep_running = False

    def run(self) -> None:
        """Block until `stop` is called or the sidecar has been idle long enough. Between events it sleeps."""
        with self._changed:
            while not self._stopped.is_set():
                now = time.monotonic()
                if now >= self._upkeep_at and not self._upkeep_running:
                    self._upkeep_at, self._upkeep_running = math.inf, True
                    self._services.jobs.run_concurrently("Background upkeep", self._do_upkeep)
                idle_at = self._active_at + self._idle_seconds
                if now >= idle_at:
                    if not (self._requests_running or self._upkeep_running):
                        break
                    idle_at = now + self._idle_seconds
                next_at = min(idle_at, math.inf if self._upkeep_running else self._upkeep_at)
                self._changed.wait(min(next_at - now, threading.TIMEOUT_MAX))
        self._stopped.set()

    def stop(self) -> None:
        """Have `run` return, and upkeep end at its next safe point."""
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()

    def note_activity(self) -> None:
        """Start the idle time afresh."""
        self._active_at = time.monotonic()

    @contextmanager
    def busy(self, idle_minutes: float) -> Iterator[None]:
        """The sidecar does not exit inside this block, nor until `idle_minutes` after it."""
        with self._changed:
            self._requests_running += 1
            if self._idle_seconds != idle_minutes * 60:
                self._idle_seconds = idle_minutes * 60
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._requests_running -= 1
                self.note_activity()

    def look_for_work(self, settings: Settings) -> None:
        """Run whatever upkeep is due, after the delay that these settings ask for."""
        self._schedule_upkeep(settings.consolidate_debounce_ms / 1000)

    def _schedule_upkeep(self, seconds: float) -> None:
        with self._changed:
            if time.monotonic() + seconds < self._upkeep_at:
                self._upkeep_at = time.monotonic() + seconds
                self._changed.notify_all()

    def _do_upkeep(self) -> None:
        services = self._services
        try:
            services.jobs.wait_for_queued_jobs()
            sidecar = Caller(Actor("agent"), own_settings(services.folder.root, None), None)
            if sidecar.settings.blocked:
                return
            try:
                upkeep.run_what_is_due(
                    services, sidecar, RunOptions(started_by="sidecar", stop=self._stopped)
                )
            finally:
                if (seconds := upkeep.seconds_until_drain(services)) is not None:
                    self._schedule_upkeep(seconds or _RETRY_SECONDS)
        finally:
            with self._changed:
                self._upkeep_running = False
                self._changed.notify_all()
