"""Put sessions into the queue, and remember each project's latest, whose helper model tidies that project."""

import dataclasses
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pi_memory._entries.model import now
from pi_memory._errors import PiMemoryError
from pi_memory._hosts.base import Host, NotASession
from pi_memory._learning.cost import Cost
from pi_memory._learning.queue import IMPORT, Queue, Queued, QueuedProject
from pi_memory._llm.route import route_of
from pi_memory._services import Caller, Services
from pi_memory._workspace.state import Records

_PROJECTS_KEPT = 10_000


def note_active(services: Services, caller: Caller, file: str) -> None:
    """Make this the latest session of its project, and let the project's jobs use its key from now on."""
    services.note_caller(file or caller.session, caller)
    if caller.subagent or not (caller.model or route_of(caller.settings).is_named):
        return
    latest, record = _latest_sessions(services), _queued_as(caller, "")

    latest.put_all([scope for scope in caller.scopes if latest.get(scope) != record], record)


def retry_those_waiting_for_key(services: Services, caller: Caller) -> None:
    """Make due again the project's queued sessions that waited for a key to this caller's helper."""
    queue, server = Queue(services.folder), route_of(caller.settings).server
    waiting = [
        queued for queued in queue.sessions() if queued.waitsForKey and queued.project_id in caller.own_scopes
    ]
    if ours := [queued for queued in waiting if queued.route and queued.route.server == server]:
        queue.update({queued: replace(queued, waitsForKey=False) for queued in ours})


def latest_session(services: Services, scope: str) -> Queued:
    """What the latest session that saw this scope chose. If there was none, a record that chooses nothing."""
    return _latest_sessions(services).get(scope) or Queued("")


def enqueue(services: Services, caller: Caller, file: str, cwd: str, reason: str) -> None:
    """Queue the caller's own session, with the helper model and the settings that it chose."""
    queued = replace(_queued_as(caller, file), reason=reason, enqueuedAt=now(), cwd=cwd or None)
    Queue(services.folder).add([_with_project(services, caller.host, queued)])


def enqueue_imported(services: Services, caller: Caller, files: Iterable[Path]) -> None:
    """Queue old sessions. They go to the helper model that the importer named, if any."""
    route = route_of(caller.settings)
    chosen = Queued("", IMPORT, route=route if route.is_named else None)
    chosen = replace(chosen, learnFailures=caller.settings.learn_failures)
    queued = (replace(chosen, sessionFile=str(file)) for file in files)
    Queue(services.folder).add([_with_project(services, caller.host, each) for each in queued])


def cost_of_import(services: Services, caller: Caller, files: Iterable[Path]) -> Cost:
    """What learning these sessions would cost, under the importer's settings."""
    cost = Cost(services)
    for transcript in map(caller.host.read_transcript, files):
        project = services.projects.find(transcript.header.cwd) if transcript.header.cwd else None
        cost.add(transcript, dataclasses.replace(caller, project=project, model=transcript.model))
    return cost


def find_session_files(host: Host, path: Path) -> list[Path]:
    """The session at this path, or all below it, oldest first. Raises `PiMemoryError` if there is none."""
    if not path.exists():
        raise PiMemoryError(f"{path} does not exist. Name a Pi session file, or a folder of them.")
    if not path.is_dir():
        host.read_header(path)
        return [path]
    started = {}
    for file in sorted(path.rglob("*.jsonl")):
        with suppress(NotASession):
            started[file] = host.read_header(file).started
    if not started:
        raise NotASession(f"{path} holds no Pi session. Those are the .jsonl files in Pi's sessions folder.")
    return sorted(started, key=started.__getitem__)


def _latest_sessions(services: Services) -> Records[Queued]:
    return services.state.records("latest-sessions", Queued, keep=_PROJECTS_KEPT)


def _queued_as(caller: Caller, file: str) -> Queued:
    """All of a caller that a later job needs. It has no time, so that two of one session are equal."""
    return Queued(
        file,
        isSubagent=caller.subagent,
        enqueuedAt="",
        model=caller.model or None,
        route=route_of(caller.settings),
        helper=caller.settings.helper_model,
        review=caller.settings.review,
        scope=caller.settings.scope,
        learnFailures=caller.settings.learn_failures,
        project=QueuedProject.of(caller.project),
    )


def _with_project(services: Services, host: Host, queued: Queued) -> Queued:
    """The record with the project of the folder that the session's file names, while that folder exists."""
    cwd = queued.cwd
    with suppress(NotASession, OSError):
        cwd = host.read_header(Path(queued.sessionFile)).cwd or cwd
    project = services.projects.find(cwd) if cwd and os.path.isdir(cwd) else None
    return replace(queued, cwd=cwd, project=QueuedProject.of(project))
