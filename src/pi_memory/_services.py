"""`Services`, all that serves one memory folder, and `Caller`, who is asking. Every verb takes the two."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pi_memory._entries.model import Actor
from pi_memory._entries.review import Review
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError
from pi_memory._hosts import PI, host_of_model, outside_any_shell, shell_session
from pi_memory._hosts.base import HELPER_CHILD, AskModel, Host, ModelAnswer, ModelCall
from pi_memory._llm.helper import NO_FALLBACK, Helper, endpoints
from pi_memory._recall.cap import Caps
from pi_memory._recall.turns import Turns
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.log import logger_for
from pi_memory._workspace.project import Project, Projects, scopes_of
from pi_memory._workspace.settings import Settings, load
from pi_memory._workspace.state import State

if TYPE_CHECKING:  # the first two import NumPy, which a command that only saves must not wait for
    from pi_memory._embedding import Embedder
    from pi_memory._recall.index import Index
    from pi_memory._topics.ledger import Ledger
    from pi_memory._topics.tracking import Tracker

T = TypeVar("T")
_CALLERS_KEPT = 256


@dataclass(frozen=True)
class Caller:
    """Who is asking, from which host and project, and with which settings."""

    actor: Actor
    settings: Settings
    project: Project | None
    host: Host = PI
    subagent: bool = False
    ephemeral: bool = False
    """The session is not to be recorded, as with `pi --no-session`. Only what it saves on purpose is kept."""
    model: str = ""
    """The session's own model, as provider/id."""
    live_sessions: tuple[AskModel, ...] = ()
    """Ways to call a model through a running session of the host, the best first."""
    environment: Mapping[str, str] | None = field(default=None, repr=False)
    """The session's variables, in which its host finds provider keys. None: those of this process."""

    @property
    def session(self) -> str:
        """The id of the agent's session; empty outside one."""
        return self.actor.session

    @property
    def is_user(self) -> bool:
        """Whether this is the user's own act. A model's is subject to review."""
        return self.actor.is_user

    @property
    def scope(self) -> str:
        """The project's id, or the global scope's outside a project."""
        return self.project.id if self.project else GLOBAL

    @property
    def scopes(self) -> tuple[str, ...]:
        """The scopes seen from here: the global one, the project's, and a trusted team file's."""
        return scopes_of(self.project)

    @property
    def team_scope(self) -> str:
        """The id of the team file's scope. Empty unless the user trusts this repository."""
        return self.project.team_scope if self.project else ""

    @property
    def own_scopes(self) -> tuple[str, ...]:
        """The project's scopes without the global one; outside a project, the global one."""
        return self.project.ids if self.project else (GLOBAL,)

    def require_user(self, deed: str) -> None:
        """Raise `PiMemoryError` unless this is the user. `deed` completes "Only the user can …"."""
        if not self.is_user:
            raise PiMemoryError(f"Only the user can {deed}.")

    def acting_as(self, who: str) -> "Caller":
        """The same caller, with its changes recorded as those of "agent", "drain" or the like."""
        return replace(self, actor=Actor(who, self.session, self.actor.client))


class Services:
    """The store, index, ledger, state, embedder and job runner of one memory folder in one process.

    The heavy ones are made on first use. Any thread may use any of them.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        """These choose the folder and the embedder. All else goes by each caller's own settings."""
        self.folder = Folder(settings.agent_dir)
        self.folder.make_private()
        self.log = logger_for(self.folder)
        self.state = State(self.folder)
        self.jobs = Jobs(self.folder, self.state)
        self.store = Store(self.folder, self.state)
        self.projects = Projects(self.folder)
        self.review = Review(self.store, self.state)
        self.caps = Caps(self.store)
        self.turns = Turns()
        self.rewritten_queries: OrderedDict[str, Future[str]] = OrderedDict()
        """The cache of `_learning.intent`."""
        self._recent_callers: dict[str, Caller] = {}
        self._made: dict[str, Any] = {}
        self._lock = threading.RLock()

    @property
    def embedder(self) -> "Embedder":
        """What turns text into vectors. It loads nothing until it is started."""
        from pi_memory._embedding import open_embedder

        return self._once("embedder", lambda: open_embedder(self.settings))

    @property
    def index(self) -> "Index":
        """The one way to find entries by meaning and words."""
        from pi_memory._recall.index import Index

        return self._once("index", lambda: Index(self.store, self.embedder, self.settings, self.jobs))

    @property
    def ledger(self) -> "Ledger":
        """The file of topics. Call `flush_topics` first to see what the tracker has just decided."""
        from pi_memory._topics.ledger import Ledger

        return self._once(
            "ledger", lambda: Ledger(self.folder, self.store.history, self.projects, self.settings.pi_dir)
        )

    @property
    def topics(self) -> "Tracker":
        """The tracker, which follows each session from topic to topic."""
        from pi_memory._topics.tracking import Tracker

        return self._once(
            "topics", lambda: Tracker(self.ledger, self.settings.topic_log, self.state, self.jobs)
        )

    def helper(
        self, caller: Caller, *, model: str = "", fallback: str = NO_FALLBACK, thinking: str = ""
    ) -> Helper | None:
        """The caller's own helper model. None when it is off, or when no model is known.

        `model` and `fallback` are provider/id in a host; `model` overrides the settings' choice.
        """
        if os.environ.get(HELPER_CHILD):
            return None
        through_host = partial(_ask_through_host, caller)
        found = endpoints(caller.settings, caller.model, through_host, model=model, fallback=fallback)
        return Helper(found, caller.settings, thinking, self.state, self.jobs) if found else None

    def note_caller(self, session_file: str, caller: Caller) -> None:
        """Keep a session's keys and connection in memory, for the jobs that run after its events."""
        with self._lock:
            self._recent_callers.pop(session_file, None)
            self._recent_callers[session_file] = caller
            if len(self._recent_callers) > _CALLERS_KEPT:
                del self._recent_callers[next(iter(self._recent_callers))]

    def recent_callers(self, scope: str) -> dict[str, Caller]:
        """The sessions of one project that were served here, by their files, the latest first."""
        with self._lock:
            latest_first = reversed(self._recent_callers.items())
            return {file: caller for file, caller in latest_first if scope in caller.own_scopes}

    def flush_topics(self) -> None:
        """Wait until the ledger's file holds all that the tracker has decided."""
        if topics := self._made.get("topics"):
            topics.flush()

    def switch_embedder(self, settings: Settings) -> None:
        """Use the embedder that these settings name from now on, and close all that used the old one."""
        with self._lock:
            old = [self._made.pop(name) for name in ("index", "embedder") if name in self._made]
            self.settings = settings
        for service in old:
            service.close()

    def close(self) -> None:
        """Finish the queued jobs, and end the embedder's process."""
        self.jobs.close()
        self.switch_embedder(self.settings)
        self.state.close()

    def _once(self, name: str, make: Callable[[], T]) -> T:
        with self._lock:
            if name not in self._made:
                self._made[name] = make()
            service: T = self._made[name]
            return service


def open_here(
    folder: str | os.PathLike[str] | None = None, cwd: str | os.PathLike[str] | None = None
) -> tuple[Services, Caller]:
    """Open a memory folder for this process, which is the user's unless it runs in an agent's shell."""
    here = Path(cwd or ".").absolute()
    settings = load(os.environ, here, folder)
    services, session = Services(settings), shell_session(os.environ)
    actor = Actor("agent" if session else "user", session)
    return services, Caller(actor, settings, services.projects.find(here))


def _ask_through_host(caller: Caller, call: ModelCall) -> ModelAnswer:
    """Use a running session if there is one, and else start the host for this one call."""
    host = host_of_model(call.model)
    for ask in caller.live_sessions if host is PI else ():
        with suppress(ConnectionError):
            return ask(call)
    return host.ask_model(caller.settings, outside_any_shell(caller.environment or os.environ), call)
