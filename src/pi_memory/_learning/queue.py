"""The queue of sessions to learn from. It is the original's file, to which the extension appends too."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

from pi_memory._entries.model import now
from pi_memory._llm.route import Route, route_of
from pi_memory._workspace import files, settings
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.project import Project

IMPORT = "import"
"""The `reason` of an old session that the user imported."""
PROCESSED_FILE = ".memory_shutdown_processed.json"
"""In the memory folder: the list of the sessions that were learned from."""
QUIET_SECONDS = 600
MAX_PARKED = 1000
_STILL_RUNNING = ("settled", "reload")
_SPARE_LINES = 50
_INHERITED = ("model", "helper", "route", "review", "scope", "learnFailures", "cwd", "project")


class QueuedProject(msgspec.Struct, frozen=True):
    """A session's project, for when its working folder has gone, as a worktree soon does."""

    ids: tuple[str, ...]
    name: str
    remote: str

    @classmethod
    def of(cls, project: Project | None) -> "QueuedProject | None":
        """What the queue keeps of a project."""
        if not project:
            return None
        return cls(project.ids, project.name, project.remote.written if project.remote else "")


class Queued(msgspec.Struct, frozen=True):
    """One line of the queue. A session's last line wins, and takes what it leaves None from earlier ones."""

    sessionFile: str
    reason: str = "quit"
    isSubagent: bool = False
    enqueuedAt: str = msgspec.field(default_factory=now)
    model: str | None = None
    """The session's own, as provider/id."""
    route: Route | None = None
    """The helper model that the session chose."""
    helper: str | None = None
    """Its HELPER_MODEL setting, which is all that the first release stored of the route."""
    cwd: str | None = None
    review: bool | None = None
    """Its REVIEW setting."""
    scope: str | None = None
    """Its SCOPE setting."""
    learnFailures: str | None = None
    """Its LEARN_FAILURES setting."""
    parentSession: str | None = None
    project: QueuedProject | None = None
    failures: int = 0
    retryAt: float = 0
    parked: bool = False
    """It has no helper model, and waits for a drain by hand."""
    waitsForKey: bool = False
    """Its helper's key is not at hand, and it waits for the next session of its project."""

    @property
    def project_id(self) -> str:
        """Its project's scope, or the global one."""
        return self.project.ids[0] if self.project else GLOBAL

    @property
    def is_real_subagent(self) -> bool:
        """The original, whose lines name no model, took every fork and clone for a subagent."""
        return self.isSubagent and not (self.model is None and self.parentSession)

    def due(self) -> float | None:
        """When the sidecar is to take it, in epoch seconds; None while it waits for something else."""
        if self.parked or self.waitsForKey:
            return None
        active = [0.0]
        if self.reason in _STILL_RUNNING:
            with suppress(ValueError, OSError, OverflowError):
                active.append(datetime.fromisoformat(self.enqueuedAt).timestamp())
            with suppress(ValueError, OSError):
                active.append(os.path.getmtime(self.sessionFile))
        # A time ahead of now is from before the clock or its zone was changed.
        return max(max(at for at in active if at <= time.time()) + QUIET_SECONDS, self.retryAt)


class Queue:
    """The file .memory_shutdown_queue.jsonl, and its lock."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.path = folder.root / ".memory_shutdown_queue.jsonl"

    def sessions(self) -> list[Queued]:
        """One for each session, the one queued longest ago first."""
        return list(_merge_lines(self._read()).values())

    def add(self, sessions: Sequence[Queued]) -> None:
        """Append a line for each session, and drop outdated lines once there are many."""
        with self._folder.lock("queue"):
            files.append_lines(self.path, _encode(sessions))
            text = self._read()
            if text.count(b"\n") > len(_merge_lines(text)) + _SPARE_LINES:
                self.update({})

    def next_due(self) -> float | None:
        """When the sidecar next has a session to take, in epoch seconds. It may be past."""
        return min(filter(None, (queued.due() for queued in self.sessions())), default=None)

    def update(self, outcomes: Mapping[Queued, Queued | None]) -> None:
        """Replace or remove sessions, unless they were queued again meanwhile, and drop outdated lines."""
        with self._folder.lock("queue"):
            while True:
                before = self._read()
                left = [new for old in _merge_lines(before).values() if (new := outcomes.get(old, old))]
                oldest = set([queued for queued in left if queued.parked][:-MAX_PARKED])
                staged = files.Staged(self.path, _encode([q for q in left if q not in oldest]))
                # The extension appends without the lock.
                if self._read() == before:
                    return staged.publish()
                staged.discard()

    def _read(self) -> bytes:
        with suppress(FileNotFoundError):
            return self.path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        return b""


def _encode(sessions: Sequence[Queued]) -> bytes:
    unset = {"failures": 0, "retryAt": 0, "parked": False, "waitsForKey": False}
    return msgspec.json.Encoder().encode_lines(
        {key: value for key, value in msgspec.structs.asdict(queued).items() if value != unset.get(key)}
        for queued in sessions
    )


class _Line(Queued, frozen=True):
    """A line as it is read."""

    enqueuedAt: str = ""
    """Not the present time, since a line must read the same each time."""
    env: dict[str, str] | None = None
    """From the extension, in place of `route`: the session's variables, with keys blanked."""


def _merge_lines(text: bytes) -> dict[str, Queued]:
    """One record for each session file. A torn line is skipped."""
    sessions: dict[str, Queued] = {}
    for line in text.splitlines():
        with suppress(ValueError, RecursionError):
            fields = msgspec.json.decode(line, type=dict[str, object])
            new = msgspec.convert({k: v for k, v in fields.items() if v is not None}, _Line)
            if new.env is not None:
                new = msgspec.structs.replace(new, route=route_of(settings.load(new.env, None)), env=None)
            if old := sessions.pop(new.sessionFile, None):
                known = {name: getattr(old, name) for name in _INHERITED if getattr(new, name) is None}
                new = msgspec.structs.replace(new, **known)
            sessions[new.sessionFile] = new
    return sessions
