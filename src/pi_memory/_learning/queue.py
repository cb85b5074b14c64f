"""The queue of sessions to learn from, in the original's file, and whose settings a job then runs with."""

import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

from pi_memory._entries.model import now
from pi_memory._learning.report import Run
from pi_memory._llm import NO_FALLBACK, Helper, is_named, is_off, open_helper
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

QUIET_SECONDS = 600
MAX_PARKED = 1000
_LIVE = ("settled", "reload")
_SPARE_LINES = 50
_INHERITED = ("model", "helper", "review", "scope", "cwd", "project")


class Origin(msgspec.Struct, frozen=True):
    """A session's project, for when its working folder has gone, as a worktree soon does."""

    ids: tuple[str, ...]
    name: str
    remote: str


class Queued(msgspec.Struct, frozen=True):
    """One line of the queue. The last for a session wins, but what it leaves None an earlier one gives."""

    sessionFile: str
    reason: str = "quit"
    isSubagent: bool = False
    enqueuedAt: str = msgspec.field(default_factory=now)
    model: str | None = None
    """The session's own, as provider/id."""
    helper: str | None = None
    """Its HELPER_MODEL setting; `review` and `scope` are its settings too."""
    cwd: str | None = None
    review: bool | None = None
    scope: str | None = None
    parentSession: str | None = None
    project: Origin | None = None
    failures: int = 0
    retryAt: float = 0
    parked: bool = False
    """It has no helper model, and waits for a drain by hand."""

    def due(self) -> float | None:
        """When the sidecar is to take it, in epoch seconds."""
        if self.parked:
            return None
        active = [0.0]
        if self.reason in _LIVE:
            with suppress(ValueError, OSError, OverflowError):
                active.append(datetime.fromisoformat(self.enqueuedAt).timestamp())
            with suppress(ValueError, OSError):
                active.append(os.path.getmtime(self.sessionFile))
        # A time ahead of now is from before the clock or its zone was changed.
        return max(max(at for at in active if at <= time.time()) + QUIET_SECONDS, self.retryAt)


class Queue:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path = folder.root / ".memory_shutdown_queue.jsonl"

    def sessions(self) -> list[Queued]:
        """One for each session, the one queued longest ago first."""
        return list(_fold(self._read()).values())

    def add(self, sessions: Sequence[Queued]) -> None:
        with self._folder.lock("queue"):
            files.append_lines(self._path, _lines(sessions))
            text = self._read()
            if text.count(b"\n") > len(_fold(text)) + _SPARE_LINES:
                self.update({})

    def update(self, outcomes: Mapping[Queued, Queued | None]) -> None:
        """Replace or remove sessions, unless they were queued again meanwhile, and drop outdated lines."""
        with self._folder.lock("queue"):
            while True:
                before = self._read()
                left = [new for old in _fold(before).values() if (new := outcomes.get(old, old))]
                oldest = set([queued for queued in left if queued.parked][:-MAX_PARKED])
                staged = files.Staged(self._path, _lines([q for q in left if q not in oldest]))
                # The extension appends without the lock.
                if self._read() == before:
                    return staged.publish()
                staged.discard()

    def _read(self) -> bytes:
        with suppress(FileNotFoundError):
            return self._path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        return b""


def _lines(sessions: Sequence[Queued]) -> bytes:
    unset = {"failures": 0, "retryAt": 0, "parked": False}
    return msgspec.json.Encoder().encode_lines(
        {key: value for key, value in msgspec.structs.asdict(queued).items() if value != unset.get(key)}
        for queued in sessions
    )


class _Line(Queued, frozen=True):
    """As read: a line without a time must read the same each time."""

    enqueuedAt: str = ""


def _fold(text: bytes) -> dict[str, Queued]:
    sessions: dict[str, Queued] = {}
    for line in text.splitlines():
        with suppress(ValueError, RecursionError):
            fields = msgspec.json.decode(line, type=dict[str, object])
            new: Queued = msgspec.convert({k: v for k, v in fields.items() if v is not None}, _Line)
            if old := sessions.pop(new.sessionFile, None):
                known = {name: getattr(old, name) for name in _INHERITED if getattr(new, name) is None}
                new = msgspec.structs.replace(new, **known)
            sessions[new.sessionFile] = new
    return sessions


def settings_for(session: Queued, caller: Settings, run: Run) -> Settings:
    """The sidecar works for a session, with its settings. A user who asks for the job has the last word."""
    helper = caller.helper_model
    if session.helper is not None and (run.automatic or not (is_named(caller) or is_off(caller))):
        asked = not run.automatic and not run.cron
        helper = "" if asked and session.helper.lower() == "off" else session.helper
    same_provider = helper.partition("/")[0] == caller.helper_model.partition("/")[0]
    own_review = run.automatic and session.review is not None
    return dataclasses.replace(
        caller,
        helper_model=helper,
        helper_api_key=caller.helper_api_key if same_provider else "",
        review=bool(session.review) or (caller.review and not own_review),
        scope=session.scope or caller.scope,
    )


def helper_for(folder: Folder, settings: Settings, model: str, run: Run) -> Helper | None:
    """With no fallback: this work can wait, and need not go to a model that the user did not name for it."""
    return open_helper(folder, settings, model, run.bridge, fallback=NO_FALLBACK)
