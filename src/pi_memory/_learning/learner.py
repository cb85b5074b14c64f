"""The learner: every way in which memory fills and tidies itself."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pi_memory._entries.review import Review
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError
from pi_memory._learning import due, intake, news, transcript
from pi_memory._learning.consolidate import Consolidate
from pi_memory._learning.drain import Drain, learned_marks, tokens_to_learn
from pi_memory._learning.queue import Origin, Queue, Queued
from pi_memory._learning.report import Consolidation, Report, Run
from pi_memory._learning.transcript import NotASession
from pi_memory._llm import Bridge
from pi_memory._workspace import files
from pi_memory._workspace.project import Project, Projects, scopes_of
from pi_memory._workspace.settings import Settings

if TYPE_CHECKING:
    from pi_memory._recall.index import Index

WAIT_SECONDS = 300.0
"""How long a job that was asked for waits for one that is running. The sidecar's own never wait."""


class Learner:
    def __init__(
        self, store: Store, projects: Projects, review: Review, index: Callable[[], "Index"]
    ) -> None:
        self._parts = intake.Parts(store, projects, review, index)
        self._folder = store.folder
        self._queue = Queue(store.folder)
        self._latest_file = store.folder.local / "latest-sessions.json"

    def ingest(
        self,
        export: str,
        compaction_id: str,
        session: str,
        project: Project | None,
        settings: Settings,
        subagent: bool = False,
    ) -> Report:
        """Save the facts of a compaction's export, unless that was done before."""
        source = intake.Source(session, project, settings, subagent)
        return intake.ingest(self._parts, export, compaction_id, source)

    def enqueue(self, *sessions: Queued) -> None:
        """Queue sessions for the drain, and note the model of each as its project's latest."""
        placed = [self._placed(queued) for queued in sessions]
        with self._folder.lock("queue"):
            self._queue.add(placed)
            latest = before = self._latest()
            for queued in placed:
                if queued.model and not queued.isSubagent:
                    own = {name: getattr(queued, name) for name in ("model", "helper", "review")}
                    scopes = ("", *(queued.project.ids if queued.project else ()))
                    latest = latest | dict.fromkeys(scopes, Queued("", enqueuedAt="", **own))
            if latest != before:
                files.write_state(self._latest_file, latest)

    def queued(self) -> int:
        """How many sessions wait to be drained."""
        return len(self._queue.sessions())

    def next_due(self) -> float | None:
        """When an automatic drain next has work, in epoch seconds. It may be past."""
        return min(filter(None, (queued.due() for queued in self._queue.sessions())), default=None)

    def drain(
        self,
        settings: Settings,
        *,
        automatic: bool,
        cron: bool = False,
        dry_run: bool = False,
        bridge: Bridge | None = None,
        progress: Callable[[str], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Report:
        """Learn from every queued session or, if `automatic`, those that are due. Raises `files.Busy`."""
        run = Run(automatic=automatic, cron=cron, dry=dry_run, bridge=bridge, progress=progress, stop=stop)
        with self._alone(run):
            return Drain(self._parts, settings, run).all()

    def estimate(self, paths: Iterable[str | os.PathLike[str]]) -> tuple[list[Path], int]:
        """The sessions at or below these paths, oldest first, and about how many tokens they would cost."""
        found = dict.fromkeys(file for path in paths for file in _sessions_at(Path(os.path.abspath(path))))
        learned = learned_marks(self._folder)
        tokens = sum(tokens_to_learn(transcript.read(file), learned) for file in found)
        return sorted(found, key=lambda file: str(transcript.read_header(file).get("timestamp"))), tokens

    def consolidation_due(self, cron: bool = False) -> bool:
        """Whether the sidecar should consolidate now. It does so at most once an hour."""
        return not due.why_not(self._parts.store, cron=cron, rested=not cron)

    def consolidate(
        self,
        settings: Settings,
        *,
        force: bool = False,
        cron: bool = False,
        automatic: bool = False,
        dry_run: bool = False,
        bridge: Bridge | None = None,
        progress: Callable[[str], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Consolidation:
        """Run if it is due. A dry run is always due, and does ask the model. Raises `files.Busy`."""
        run = Run(automatic=automatic, cron=cron, dry=dry_run, bridge=bridge, progress=progress, stop=stop)
        with self._alone(run):
            if not (force or dry_run) and (why := due.why_not(self._parts.store, cron=cron)):
                return Consolidation(ran=False, skipped=why)
            return Consolidate(self._parts, settings, self._latest(), run, force).all()

    def news(self, project: Project | None) -> str:
        """One line on what was learned or held for review since a session was last told; else empty."""
        return news.tell(self._parts.store, self._parts.review, scopes_of(project))

    def _alone(self, run: Run) -> AbstractContextManager[None]:
        return self._folder.lock("maintenance", 0 if run.automatic else WAIT_SECONDS)

    def _latest(self) -> dict[str, Queued]:
        return files.read_state(self._latest_file, dict[str, Queued], {})

    def _placed(self, queued: Queued) -> Queued:
        cwd = queued.cwd
        with suppress(NotASession, OSError):
            cwd = str(transcript.read_header(Path(queued.sessionFile)).get("cwd") or "") or cwd
        project = self._parts.projects.find(cwd) if cwd and os.path.isdir(cwd) else None
        origin = project and Origin(project.ids, project.name, project.remote)
        return msgspec.structs.replace(queued, cwd=cwd, project=origin)


def _sessions_at(path: Path) -> list[Path]:
    if not path.exists():
        raise PiMemoryError(f"{path} does not exist. Name a Pi session file, or a folder of them.")
    if not path.is_dir():
        transcript.read_header(path)
        return [path]
    found = []
    for file in sorted(path.rglob("*.jsonl")):
        with suppress(NotASession):
            transcript.read_header(file)
            found.append(file)
    if not found:
        raise NotASession(f"{path} holds no Pi session. Those are the .jsonl files in Pi's sessions folder.")
    return found
