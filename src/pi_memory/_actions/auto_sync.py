"""The events that ask for a sync in the background. Each returns at once, and none raises."""

import os
import re
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

from pi_memory import _sync
from pi_memory._actions.switch import why_off
from pi_memory._services import Caller, Services
from pi_memory._sync import background
from pi_memory._workspace.windows import IS_WINDOWS

JOB = "Syncing in the background"
AFTER_SAVE_SECONDS = 2.0
"""Saves that come in a burst travel together."""
AFTER_TURN_SECONDS = 60.0
STALE_SECONDS = 300.0
_REACHES_REMOTE = re.compile(r"(?i)GIT_SSH\w*|SSH_\w+|\w+_PROXY")
"""A session's own variables of these names are newer than those of the sidecar."""


def after_changes(services: Services, caller: Caller) -> None:
    """Send within seconds what this process has changed, if it has changed anything."""
    if _is_automatic(services, caller) and services.store.history.take_has_recorded():
        _ask(services, caller, AFTER_SAVE_SECONDS)


def at_session_start(services: Services, caller: Caller) -> None:
    """Fetch at once: the user may have just come from another machine, or be online again."""
    if _session_syncs(services, caller):
        _ask(services, caller, 0, urgent=True)


def at_prompt(services: Services, caller: Caller) -> None:
    """Fetch if the last sync is old, as in a session that was left open."""
    if _session_syncs(services, caller) and _sync.seconds_since_sync(services.folder) > STALE_SECONDS:
        _ask(services, caller, 0)


def after_turn(services: Services, caller: Caller) -> None:
    """Send where the work stands, but not with a commit for every turn."""
    if _session_syncs(services, caller):
        _ask(services, caller, AFTER_TURN_SECONDS)


def at_session_end(services: Services, caller: Caller) -> None:
    """Send where the work stands."""
    if _session_syncs(services, caller):
        _ask(services, caller, AFTER_SAVE_SECONDS)


def _is_automatic(services: Services, caller: Caller) -> bool:
    return caller.settings.auto_sync and not caller.settings.blocked and _sync.is_set_up(services.folder)


def _session_syncs(services: Services, caller: Caller) -> bool:
    return _is_automatic(services, caller) and not why_off(services, caller)


def _ask(services: Services, caller: Caller, seconds: float, *, urgent: bool = False) -> None:
    with services.jobs.attempt("Starting a sync"):
        background.ask(services.folder, partial(_start_worker, services, caller), seconds, urgent=urgent)


def _start_worker(services: Services, caller: Caller) -> None:
    """With no terminal and none of our streams, so that it can ask for nothing and nobody waits for it."""
    fresh = {
        name: value for name, value in (caller.environment or {}).items() if _REACHES_REMOTE.fullmatch(name)
    }
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", "pi_memory._actions.sync_worker", services.folder.root],
        cwd=Path.home() if IS_WINDOWS else None,  # Windows cannot delete a folder that a process is in
        env=os.environ | fresh,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    threading.Thread(target=worker.wait, daemon=True).start()
