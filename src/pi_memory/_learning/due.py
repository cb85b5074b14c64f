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
from pi_memory._learning.marks import digest
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

OVERFLOW_FILES, DAYS = 12, 7
REST_SECONDS = 3600
_GC, _STATE = ".memory_gc", "consolidation.json"


class _State(msgspec.Struct, frozen=True):
    at: float
    """When a run last began; before the first, when this machine first looked."""
    files: str = ""
    """What the last run left, if it left nothing to do."""
    unfinished: bool = False


def last_consolidated(folder: Folder) -> str | None:
    """The local time in `.memory_gc`."""
    with suppress(OSError, ValueError):
        datetime.fromisoformat(written := (folder.root / _GC).read_text("utf-8-sig").strip())
        return written
    return None


def why_not(store: Store, *, cron: bool, rested: bool = False) -> str:
    """Empty when it is due. With `rested` it is not, within an hour of the last run."""
    state, listed = _state(store.folder), _files(store)
    if not any(listed):
        return "there are no entries"
    if state.files == _fingerprint(listed):
        return "nothing has changed since the last run"
    if rested and (state.files or state.unfinished) and 0 <= time.time() - state.at < REST_SECONDS:
        return "it ran within the hour"
    last = state.at
    with suppress(ValueError, OverflowError, OSError):
        last = datetime.fromisoformat(last_consolidated(store.folder) or "").timestamp()
    overflow = sum(path.name != MAIN for path in listed)
    if cron or state.unfinished or overflow >= OVERFLOW_FILES or time.time() - last >= DAYS * 86_400:
        return ""
    return f"it is due after {DAYS} days or at {OVERFLOW_FILES} overflow files; --force runs it now"


def begin(folder: Folder) -> None:
    files.write_state(folder.local / _STATE, _State(time.time(), unfinished=True))


def end(store: Store, *, unfinished: bool, overtaken: bool) -> None:
    """`overtaken`: entries changed during the run, so the next one has something to look at."""
    seen = "overtaken" if overtaken or unfinished else _fingerprint(_files(store))
    files.write_state(store.folder.local / _STATE, _State(time.time(), seen, unfinished))
    files.write(store.folder.root / _GC, now() + "\n")


def _state(folder: Folder) -> _State:
    state = files.read_state(folder.local / _STATE, _State, _State(0))
    if not state.at:
        state = _State(time.time())
        if folder.local.is_dir():
            files.write_state(folder.local / _STATE, state)
    return state


def entry_files(store: Store, scope: str) -> list[Path]:
    folder = store.folder.scope(scope)
    return sorted([*folder.glob(MAIN), *folder.glob("auto-*.md")])


def _files(store: Store) -> list[Path]:
    return [path for scope in store.scopes() for path in entry_files(store, scope)]


def _fingerprint(paths: list[Path]) -> str:
    return digest(*((os.fspath(path), files.stamp(path)) for path in paths))
