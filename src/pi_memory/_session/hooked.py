"""Turn the events of an agent's hooks into those of a `Session`.

A hook is a new process each time, and remembers nothing. So what Pi's extension keeps is kept here: what the
model was given, the prompt of the turn under way, and which notices the user has seen.
"""

import dataclasses
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_memory._actions import caps
from pi_memory._actions.notices import standing_notices
from pi_memory._entries.model import Actor
from pi_memory._errors import PiMemoryError
from pi_memory._hosts.hooked import Event, HookedHost
from pi_memory._recall.cap import Cap
from pi_memory._services import Caller, Services
from pi_memory._session import announced
from pi_memory._session.context import WITHDRAWN
from pi_memory._session.disputes import cap_with_disputes
from pi_memory._session.given import Given, given_to
from pi_memory._session.session import Injection, Session
from pi_memory._workspace import settings

_SESSIONS_KEPT, _PATHS_KEPT = 256, 1000
_RESERVE_SECONDS = 0.15
"""Kept back from the wait for a session's start, for the cap and the reply."""


@dataclasses.dataclass
class _Running:
    """What is known of a session between its events. It is lost with the process."""

    prompt: str | None = None
    """That of the turn under way. None: this process has seen none."""
    paths: dict[str, None] = dataclasses.field(default_factory=dict)
    """What the turn has touched, in order."""
    notices: list[str] = dataclasses.field(default_factory=list)


class HookedSessions:
    """The sessions of all agents that call by hooks. Any thread may use it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._running: OrderedDict[str, _Running] = OrderedDict()
        self._lock = threading.Lock()

    def session_of(self, host: HookedHost, event: Event, environment: Mapping[str, str]) -> Session:
        """The session that an event belongs to. A subagent is one of its own, and keeps no transcript."""
        services, cwd = self._services, Path(event.cwd)
        caller = Caller(
            Actor("agent", f"{event.session}/{event.subagent}")
            if event.subagent
            else Actor("user", event.session),
            settings.load(environment, cwd, services.folder.root),
            services.projects.find(cwd),
            host,
            subagent=bool(event.subagent),
            ephemeral=event.ephemeral,
            model=event.model,
            environment=environment,
        )
        return Session(services, caller, "" if event.subagent else event.file, event.cwd)

    def answer(self, host: HookedHost, event: Event, session: Session, arrived: float, wait: float) -> object:
        """What the hook is to print. It waits `wait` seconds from `arrived`, on `time.monotonic`."""
        host.note_start(event, session.caller.environment or {})
        if session.is_off:
            host.note_off(event)
            blocked = session.caller.settings.blocked if event.kind == "start" else ""
            return host.format_reply(event, "", blocked and f"pi-memory: {blocked}", "")
        running = self._running_session(session.caller.session)
        if event.kind == "start":
            self._start(event, session, running, arrived + wait - _RESERVE_SECONDS)
        elif event.kind == "calling":
            announced.announce(self._services, session.caller, event.tool, event.arguments)
        elif event.kind in ("reply", "end") and not event.subagent:
            _record(host, event, session, running)

        with given_to(self._services, session.caller.session) as given:
            if event.kind == "compacted" or event.compaction not in ("", given.compaction):
                given.clear(event.compaction)
                self._services.turns.current(session.caller.session).recalled_for_tools.clear()
            offer = msgspec.structs.replace(given)
            deadline = arrived + min(wait, session.caller.settings.preflight_budget_ms / 1000)
            context, cap = _give(host, event, session, running, offer, deadline)
            if time.monotonic() > arrived + wait:  # the turn has gone on without it
                return {}
            given.cap, given.marks = offer.cap, offer.marks
            running.notices += [*standing_notices(self._services, session.caller), *session.notices]
            is_shown = event.kind in ("start", "prompt") and not event.subagent
            notices = given.take_untold(running.notices if is_shown else [])
            running.notices[:] = [] if is_shown else dict.fromkeys(running.notices)
        return host.format_reply(event, context, "\n".join(f"pi-memory: {each}" for each in notices), cap)

    def _running_session(self, session: str) -> _Running:
        with self._lock:
            running = self._running[session] = self._running.pop(session, _Running())
            if len(self._running) > _SESSIONS_KEPT:
                self._running.popitem(last=False)
            return running

    def _start(self, event: Event, session: Session, running: _Running, deadline: float) -> None:
        """A start that takes long must not cost the cap, so its notices may come with a later event."""
        done, starting = threading.Event(), dataclasses.replace(session, notices=[])

        def start() -> None:
            try:
                news = starting.start(user_is_watching=event.is_watched)
                running.notices += filter(None, [*starting.notices, news])
            finally:
                done.set()

        self._services.jobs.run_concurrently("Starting a session", start)
        done.wait(max(deadline - time.monotonic(), 0))


def _record(host: HookedHost, event: Event, session: Session, running: _Running) -> None:
    """A turn or the session has ended."""
    if not event.ephemeral:
        host.note_turn(event, session.caller.environment or {})
    if not Path(event.file).is_file():
        session.file = ""
    if event.kind == "end":
        session.end("quit")
        return
    prompt = _last_prompt(host, session.file) if running.prompt is None else running.prompt
    running.prompt, running.paths, paths = "", {}, list(running.paths)
    session.reply(prompt, event.reply, paths)


def _last_prompt(host: HookedHost, file: str) -> str:
    """For a turn whose prompt came while no sidecar ran."""
    with suppress(PiMemoryError, OSError):
        transcript = host.read_transcript(Path(file))
        latest_first = transcript.messages_at(reversed(transcript.positions))
        return next((message.text for message in latest_first if message.role == "user"), "")
    return ""


def _give(
    host: HookedHost, event: Event, session: Session, running: _Running, given: Given, deadline: float
) -> tuple[str, str]:
    """The text for the model, and the cap if the host sends that by itself. Both are noted in `given`."""
    if event.kind not in ("start", "compacted", "prompt", "tool") or not event.takes_context:
        return "", _pinned_cap(session, given) if host.sends_cap_with_each_request else ""
    head = ""
    if host.sends_cap_with_each_request:
        _pinned_cap(session, given)
    elif not given.cap or given.cap.scope not in session.caller.own_scopes:
        given.add(cap=(cap := _cap_that_fits(host, session)))
        head = cap.fenced

    def joined(message: str) -> str:
        return "\n\n".join(filter(None, (head, message)))

    session.fits = lambda message: host.size_of(joined(message)) <= host.max_size
    injection = Injection()
    if event.kind == "prompt":
        running.prompt, running.paths = event.prompt, {}
        injection = session.prompt(event.prompt, given.context, deadline)
        session.notices += filter(None, [injection.show])
    elif event.kind == "tool" and not event.subagent:
        running.paths |= dict.fromkeys(event.paths[: _PATHS_KEPT - len(running.paths)])
        injection = session.tool_used(event.paths, event.command, event.error, given.context, deadline)
    given.add(injection.marks)
    if injection.cap and host.sends_cap_with_each_request:
        given.cap = None
    elif injection.cap and given.cap:
        # The cap held a purged entry. It cannot be taken back here, so the withdrawal must do.
        left = {id_: seen for id_, seen in given.cap.seen.items() if given.marks.seen.get(id_) != WITHDRAWN}
        given.cap = msgspec.structs.replace(given.cap, seen=left)
    return joined(injection.message), _pinned_cap(session, given) if host.sends_cap_with_each_request else ""


def _cap_that_fits(host: HookedHost, session: Session) -> Cap:
    """A host counts bytes or half characters, where the setting counts whole ones."""
    caller, chars = session.caller, min(session.caller.settings.cap_chars, host.max_size)
    while True:
        smaller = dataclasses.replace(caller, settings=dataclasses.replace(caller.settings, cap_chars=chars))
        cap = cap_with_disputes(session.services, smaller)
        if (size := host.size_of(cap.fenced)) <= host.max_size:
            return cap
        chars = min(chars, len(cap.fenced)) * host.max_size // size


def _pinned_cap(session: Session, given: Given) -> str:
    """The same cap for every request of a session, also after a resume, until a compaction."""
    pinned, caller = caps.pinned_caps(session.services), session.caller
    cap = pinned.get(caller.session) if given.cap and given.cap.scope in caller.own_scopes else None
    if not cap:
        given.add(cap=(cap := session.cap()))
        pinned.put(caller.session, cap)
    return cap.fenced
