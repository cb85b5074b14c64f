"""The verb `status`: the state of a memory folder, and whatever is wrong with it, each with its cure."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date

import msgspec

from pi_memory import _sync
from pi_memory._actions import adopt, auto_sync, review, setup, team
from pi_memory._actions.caps import describe_full_cap
from pi_memory._actions.notices import embedder_mismatch
from pi_memory._actions.switch import why_off
from pi_memory._entries.scope import MAIN
from pi_memory._errors import PiMemoryError, describe
from pi_memory._hosts.base import Presence
from pi_memory._learning.due import last_consolidated
from pi_memory._learning.queue import Queue
from pi_memory._llm import spend
from pi_memory._llm.route import route_of
from pi_memory._services import Caller, Services
from pi_memory._version import __version__
from pi_memory._workspace import address, installation
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.jobs import JobFailure


class SidecarState(msgspec.Struct, frozen=True):
    """Where the sidecar listens, or would, and whether it runs."""

    socket: str
    running: bool
    pid: int | None


class IndexState(msgspec.Struct, frozen=True):
    """What the index file says of itself."""

    generation: int
    chunks: int
    pending: int
    """Chunks that have no vector yet."""
    embedder: str
    """The one that made the vectors."""


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """All that `status` reports. These fields are those of `status --json`."""

    version: str
    command: str
    off: str
    """Why memory is off here; empty while it is on."""
    agent_dir: str
    memory_file: str
    project: str | None
    project_memory_file: str | None
    entries: int
    """Those seen from here: the global ones and the project's."""
    project_entries: int
    lines: int
    """Of the global MEMORY.md."""
    project_lines: int
    overflow_files: int
    topics: int
    review: int
    queued_sessions: int
    last_consolidated: str | None
    sidecar: SidecarState
    embedder: str
    index: IndexState
    helper_model: str
    helper_today: spend.Spend
    sync: _sync.SyncState | None
    agents: list[Presence]
    """Those found on this machine."""
    failed_jobs: list[JobFailure]
    """The background jobs whose last run failed. Each is among the problems too."""
    problems: list[str]
    notes: list[str]
    """Lines of the Markdown that are no entries, what an edit by hand has removed, and a full cap."""


def status(services: Services, caller: Caller) -> Status:
    """Look at everything. What cannot be read becomes one of the problems, rather than an error."""
    from pi_memory._recall.scopes import stored_stats

    settings, project, folder, store = caller.settings, caller.project, services.folder, services.store
    stats, route = stored_stats(folder, services.settings), route_of(settings)
    problems = [*settings.notices, *store.problems(store.scopes()), *_embedder_problems(services, caller)]
    problems += store.conflicts([*store.scopes(), *filter(None, [caller.team_scope])])
    problems += team.team_notices(services, caller)
    problems += caller.host.conflicts(settings)
    agents = setup.agents(caller)
    problems += [
        f"Memory is not live in {each.name}. {each.todo}"
        for each in agents
        if each.installed and not each.live
    ]

    made_by, wanted = " ".join(map(str, stats.identity or ())), services.embedder.identity
    if stats.identity and stats.identity != wanted._replace(dim=wanted.dim or stats.identity.dim):
        problems.append(
            f"Embedder mismatch: the index was made by {made_by}, and the setting is "
            f"{settings.embedder_name}. Run `pi-memory reindex`."
        )

    topics, spent, failed_jobs = 0, spend.Spend(), []
    with _noting_error(problems):
        topics = sum(topic.is_in(project) or topic.is_unplaced for topic in services.ledger.topics().values())
    with _noting_error(problems):
        problems += [other.offer for other in adopt.offers(services, project)]
    with _noting_error(problems):
        spent, failed_jobs = spend.spent_today(services.state), services.jobs.failures()
        if route.kind != "off" and spend.limit_reached(services.state, settings):
            problems.append(str(spend.LimitReached()))
    notes = [*store.notes(caller.scopes), *team.trust_offer(services, caller)]
    with _noting_error(problems):
        notes += filter(None, [store.hand_edits.latest(), describe_full_cap(services, caller)])
    notes += filter(None, [services.state.damage_note()])
    problems += [failure.sentence for failure in failed_jobs]
    if (sync := _sync.state(folder)) and sync.last_error:
        if sync.offline:
            notes.append(f"Offline, so sync will try again. {sync.last_error}")
        elif not any((job.job, job.message) == (auto_sync.JOB, sync.last_error) for job in failed_jobs):
            problems.append(f"The last sync failed. {sync.last_error}")

    return Status(
        version=__version__,
        command=installation.command_line(),
        off=why_off(services, caller),
        agent_dir=str(folder.root),
        memory_file=str(folder.root / MAIN),
        project=project.name if project else None,
        project_memory_file=str(folder.scope(project.id) / MAIN) if project else None,
        entries=store.count(caller.scopes),
        project_entries=store.count(caller.scopes[1:]),
        lines=_count_lines(folder, GLOBAL),
        project_lines=_count_lines(folder, project.id) if project else 0,
        overflow_files=sum(name != MAIN for scope in caller.scopes for name in store.versions(scope)),
        topics=topics,
        review=len(review.waiting(services, caller)),
        queued_sessions=len(Queue(folder).sessions()),
        last_consolidated=last_consolidated(folder),
        sidecar=_sidecar_state(folder),
        embedder=settings.embedder_name,
        index=IndexState(stats.generation, stats.chunks, stats.pending, made_by),
        helper_model="off" if route.kind == "off" else route.model or "the session's model",
        helper_today=spent,
        sync=sync,
        agents=agents,
        failed_jobs=failed_jobs,
        problems=list(dict.fromkeys(problems)),
        notes=notes,
    )


def helper_spend(services: Services, days: int) -> dict[date, spend.Spend]:
    """What the helper model spent on each of the last so many days."""
    return spend.spent_by_day(services.state, days)


@contextmanager
def _noting_error(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (PiMemoryError, OSError) as error:
        problems.append(describe(error))


def _embedder_problems(services: Services, caller: Caller) -> list[str]:
    from pi_memory._embedding import local_model_problem

    found = embedder_mismatch(services, caller)
    if services.settings.embedder != "local":
        services.embedder.wait()
    elif problem := local_model_problem():
        return [*found, problem]
    return [*found, services.embedder.problem] if services.embedder.problem else found


def _count_lines(folder: Folder, scope: str) -> int:
    with suppress(OSError):
        return len((folder.scope(scope) / MAIN).read_bytes().splitlines())
    return 0


def _sidecar_state(folder: Folder) -> SidecarState:
    if line := address.connect(folder):
        line.close()
        found = address.published(folder)
        return SidecarState(found.socket, True, found.pid)
    return SidecarState(str(address.socket_path(folder)), False, None)
