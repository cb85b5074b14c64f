"""When consolidation is due. It looks at the names and times of files, and reads no entry."""

import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from pi_memory._entries.model import now
from pi_memory._entries.scope import MAIN
from pi_memory._entries.store import Store
from pi_memory._learning.report import RunOptions
from pi_memory._services import Services
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.state import Records, digest

OVERFLOW_FILES, DAYS = 12, 7
REST_SECONDS = 3600
_LAST_RUN_FILE = ".memory_gc"


class _LastRun(msgspec.Struct, frozen=True):
    at: float
    """When a run last began; before the first, when this machine first looked."""
    files: str = ""
    """The fingerprint of the files that the last run left, if it left nothing to do."""
    unfinished: bool = False


def last_consolidated(folder: Folder) -> str | None:
    """The local time of the last consolidation, as `.memory_gc` gives it."""
    with suppress(OSError, ValueError):
        datetime.fromisoformat(written := (folder.root / _LAST_RUN_FILE).read_text("utf-8-sig").strip())
        return written
    return None


def why_not_due(services: Services, options: RunOptions) -> str:
    """The reason not to consolidate now; empty when it is due. The sidecar rests an hour between runs."""
    run, paths = _last_run(services), _all_entry_files(services.store)
    if not paths:
        return "there are no entries"
    if run.files == _fingerprint(paths):
        return "nothing has changed since the last run"
    ran_lately = (run.files or run.unfinished) and 0 <= time.time() - run.at < REST_SECONDS
    if options.started_by == "sidecar" and ran_lately:
        return "it ran within the hour"
    last = run.at
    with suppress(ValueError, OverflowError, OSError):
        last = datetime.fromisoformat(last_consolidated(services.folder) or "").timestamp()
    overgrown = sum(path.name != MAIN for path in paths) >= OVERFLOW_FILES
    if options.started_by == "schedule" or run.unfinished or overgrown or time.time() - last >= DAYS * 86_400:
        return ""
    return f"it is due after {DAYS} days or at {OVERFLOW_FILES} overflow files; --force runs it now"


def record_start(services: Services) -> None:
    """Note that a run has begun, so that one that is killed is due again."""
    _runs(services).put("", _LastRun(time.time(), unfinished=True))


def record_end(services: Services, *, unfinished: bool, overtaken: bool) -> None:
    """Note what a run left. `overtaken`: entries changed during it, so the next has something to look at."""
    seen = "overtaken" if overtaken or unfinished else _fingerprint(_all_entry_files(services.store))
    _runs(services).put("", _LastRun(time.time(), seen, unfinished))
    files.write(services.folder.root / _LAST_RUN_FILE, now() + "\n")


def _runs(services: Services) -> Records[_LastRun]:
    return services.state.records("consolidation", _LastRun, keep=1)


def _last_run(services: Services) -> _LastRun:
    if not (run := _runs(services).get("")):
        run = _LastRun(time.time())
        if services.folder.local.is_dir():
            _runs(services).put("", run)
    return run


def entry_files(store: Store, scope: str) -> list[Path]:
    """A scope's MEMORY.md and overflow files."""
    folder = store.folder.scope(scope)
    return sorted([*folder.glob(MAIN), *folder.glob("auto-*.md")])


def _all_entry_files(store: Store) -> list[Path]:
    return [path for scope in store.scopes() for path in entry_files(store, scope)]


def _fingerprint(paths: list[Path]) -> str:
    return digest(*((os.fspath(path), files.stamp(path)) for path in paths))
