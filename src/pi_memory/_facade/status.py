"""The state of a memory folder, and whatever is wrong with it, each with its cure."""

from contextlib import suppress

import msgspec

from pi_memory import _llm, _sync
from pi_memory._entries.scope import MAIN
from pi_memory._errors import PiMemoryError, describe
from pi_memory._facade import reviewing
from pi_memory._facade.core import View, embedder_of
from pi_memory._version import __version__
from pi_memory._workspace import address, installation
from pi_memory._workspace.folder import GLOBAL, Folder


class Sidecar(msgspec.Struct, frozen=True):
    socket: str
    running: bool
    pid: int | None


class IndexState(msgspec.Struct, frozen=True):
    generation: int
    chunks: int
    pending: int
    """Chunks that have no vector yet."""
    embedder: str
    """The one that made the vectors."""


class Status(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    command: str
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
    sidecar: Sidecar
    embedder: str
    index: IndexState
    helper_model: str
    helper_today: _llm.Spend
    sync: _sync.SyncState | None
    problems: list[str]


def status(view: View) -> Status:
    from pi_memory._learning import last_consolidated
    from pi_memory._recall.vectors import stored_stats

    core, settings, project = view.core, view.settings, view.project
    folder, store, stats = core.folder, core.store, stored_stats(core.folder.index)
    problems = [*settings.notices, *store.problems(store.scopes()), *_embedder_problems(view)]
    problems += installation.originals(settings.pi_dir)
    made_by, wanted = " ".join(map(str, stats.identity or ())), core.embedder.identity
    if stats.identity and stats.identity != wanted._replace(dim=wanted.dim or stats.identity.dim):
        problems.append(
            f"Embedder mismatch: the index was made by {made_by}, and the setting is "
            f"{embedder_of(settings)}. Run `pi-memory reindex`."
        )
    if not _llm.is_off(settings) and _llm.limit_reached(folder, settings):
        problems.append(
            "The helper model has reached its daily limit, so its work waits for tomorrow. "
            "To go on today, raise PI_MEMORY_HELPER_DAILY_CALLS or PI_MEMORY_HELPER_DAILY_TOKENS."
        )
    topics = 0
    try:
        topics = sum(topic.is_in(project) or topic.is_unplaced for topic in core.ledger.topics().values())
    except (PiMemoryError, OSError) as error:
        problems.append(describe(error))
    if (sync := _sync.state(folder)) and sync.last_error:
        problems.append(f"The last sync failed. {sync.last_error}")
    named = settings.helper_model or settings.openai_compat_model or settings.ollama_llm_model
    return Status(
        version=__version__,
        command=installation.command_line(),
        agent_dir=str(folder.root),
        memory_file=str(folder.root / MAIN),
        project=project.name if project else None,
        project_memory_file=str(folder.scope(project.id) / MAIN) if project else None,
        entries=len(store.entries(view.scopes)),
        project_entries=len(store.entries(view.scopes[1:])),
        lines=_lines(folder, GLOBAL),
        project_lines=_lines(folder, project.id) if project else 0,
        overflow_files=sum(name != MAIN for scope in view.scopes for name in store.files(scope)),
        topics=topics,
        review=len(reviewing.waiting(view)),
        queued_sessions=core.learner.queued(),
        last_consolidated=last_consolidated(folder),
        sidecar=_sidecar(folder),
        embedder=embedder_of(settings),
        index=IndexState(stats.generation, stats.chunks, stats.pending, made_by),
        helper_model=named or "the session's model",
        helper_today=_llm.spent_today(folder),
        sync=sync,
        problems=list(dict.fromkeys(problems)),
    )


def _embedder_problems(view: View) -> list[str]:
    from pi_memory._embedding import model_missing

    core, found = view.core, view.core.mismatch(view.settings)
    if core.settings.embedder != "local":
        core.embedder.wait()
    elif model_missing():
        return [*found, "The embedding model is missing, so recall goes by words. Run `pi-memory install`."]
    return [*found, core.embedder.problem] if core.embedder.problem else found


def _lines(folder: Folder, scope: str) -> int:
    with suppress(OSError):
        return len((folder.scope(scope) / MAIN).read_bytes().splitlines())
    return 0


def _sidecar(folder: Folder) -> Sidecar:
    if line := address.connect(folder):
        line.close()
        found = address.published(folder)
        return Sidecar(found.socket, True, found.pid)
    return Sidecar(str(address.socket_path(folder)), False, None)
