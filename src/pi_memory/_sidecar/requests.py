"""What each type of request does: it calls a `Session` or a verb, and puts the answer into a frame."""

import dataclasses
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from pi_memory._actions import recall, review, team, transfer
from pi_memory._actions.hand_edits import take_hand_edit_notices
from pi_memory._actions.notices import standing_notices
from pi_memory._entries.model import Actor
from pi_memory._entries.scope import file_name
from pi_memory._errors import PiMemoryError
from pi_memory._hosts import HOOKED
from pi_memory._learning.export import EXPORT_REQUEST, split_summary
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._session import tools
from pi_memory._session.context import ModelContext
from pi_memory._session.given import Given, given_to
from pi_memory._session.hooked import HookedSessions
from pi_memory._session.session import Injection, Session
from pi_memory._sidecar import frames
from pi_memory._sidecar.clock import Clock, own_settings
from pi_memory._sidecar.connection import Connection
from pi_memory._sidecar.frames import Frame, Request
from pi_memory._slash import SlashCommands
from pi_memory._slash.review import ask_between_turns, ask_in_turn
from pi_memory._slash.screen import Screen
from pi_memory._version import __version__
from pi_memory._workspace import settings

T = TypeVar("T")
_Handler = Callable[[Session, Request, float], Frame]
"""Takes the session that asks, its request, and the deadline for the answer on `time.monotonic`."""


class RequestHandler:
    """Answers the requests of one connection. It owns that client's slash commands and open session."""

    def __init__(
        self, services: Services, clock: Clock, connection: Connection, hooked: HookedSessions
    ) -> None:
        self._hooked = hooked
        self._services, self._clock, self._connection = services, clock, connection
        self._slash_commands = SlashCommands(connection.call)
        self._open_session: Session | None = None
        self._handlers: dict[str, _Handler] = {
            "start": self._start,
            "cap": lambda session, *_: {"cap": session.cap()},
            "preflight": self._preflight,
            "failure": self._tool_used,
            "settle": self._settle,
            "export_request": lambda *_: {"request": EXPORT_REQUEST},
            "split_summary": self._split_summary,
            "ingest": self._ingest,
            "compacted": self._compacted,
            "shutdown": lambda session, request, _: self._end(session, request.reason),
            "command": self._command,
            "dispute": self._dispute,
            "tool": self._tool,
            "query": self._query,
            "stats": self._stats,
            "reindex": self._reindex,
            "stop": self._stop,
        }

    def serve(self) -> None:
        """Answer until the client has gone, then end its session: Pi often dies without a word."""
        self._connection.serve(self._answer)
        if self._open_session:
            self._end(self._open_session, "quit")

    def _answer(self, frame: Frame, arrived: float) -> Frame:
        request = frames.request_from(frame)
        is_in_a_turn = request.type in ("preflight", "failure") or (
            request.type == "tool" and not request.name
        )
        with self._services.jobs.after_this() if is_in_a_turn else nullcontext():
            return self._reply_to(request, arrived)

    def _reply_to(self, request: Request, arrived: float) -> Frame:
        if request.type == "ping":
            self._clock.note_activity()
            return {"type": "pong", "version": __version__}
        if request.type == "hook":
            return {"type": "hook_ok", "output": self._hook(request, arrived)}
        if request.type not in self._handlers:
            raise PiMemoryError(f"{request.type[:40]!r} is not a type of frame.")
        session = self._session_of(request)
        budget_ms = session.caller.settings.preflight_budget_ms
        deadline = arrived + min(budget_ms, request.wait_ms or budget_ms) / 1000
        with self._clock.busy(session.caller.settings.idle_minutes):
            reply = self._handlers[request.type](session, request, deadline)
        notices = [*standing_notices(self._services, session.caller), *session.notices]
        return (
            {"type": f"{request.type}_ok"}
            | reply
            | {"budget_ms": budget_ms, "notices": notices, "off": session.is_off}
        )

    def _session_of(self, request: Request) -> Session:
        services, cwd = self._services, Path(request.cwd) if request.cwd else None
        root = services.folder.root
        caller = Caller(
            Actor("agent" if request.subagent else "user", request.session),
            own_settings(root, cwd) if request.env is None else settings.load(request.env, cwd, root),
            services.projects.find(cwd) if cwd else None,
            subagent=request.subagent,
            ephemeral=request.ephemeral,
            model=request.model,
            live_sessions=(self._connection.ask_model,) if request.calls else (),
            environment=request.environment,
        )
        session = Session(
            services, caller, request.session_file, request.cwd, request.session_name, request.commands
        )
        if request.session_file and request.type in ("preflight", "settle"):
            self._open_session = session
        return session

    def _hook(self, request: Request, arrived: float) -> bytes:
        """What an agent's hook is to print. A hook shows no error, so `status` does."""
        host, pairs = HOOKED.get(request.name), os.fsdecode(request.variables).split("\0")
        environment = dict(pair.partition("=")[::2] for pair in pairs if pair)
        if host and (event := host.parse_event(request.event, environment)):
            with self._services.jobs.attempt(f"Serving {host.title}"):
                session = self._hooked.session_of(host, event, environment)
                with self._clock.busy(session.caller.settings.idle_minutes):
                    wait = (request.wait_ms or 0) / 1000
                    output = self._hooked.answer(host, event, session, arrived, wait)
                if event.kind in ("start", "reply", "end") and not session.is_off:
                    self._clock.look_for_work(session.caller.settings)
                return msgspec.json.encode(output) if output else b""
        return b""

    def _start(self, session: Session, request: Request, _: float) -> Frame:
        news = session.start(user_is_watching=request.dialogs)
        self._clock.look_for_work(session.caller.settings)
        asks = request.dialogs and not (session.is_off or request.subagent)
        offer = {"offer_trust": True} if asks and team.is_undecided(self._services, session.caller) else {}
        return offer | {"news": news, "status": session.status_line()} | _disputes_to_ask(session, request)

    def _preflight(self, session: Session, request: Request, deadline: float) -> Frame:
        prompt = _required(request.prompt, "prompt")
        injection = _inject(session, request, lambda context: session.prompt(prompt, context, deadline))
        return msgspec.structs.asdict(injection) | {"status": session.status_line()}

    def _tool_used(self, session: Session, request: Request, deadline: float) -> Frame:
        event = partial(session.tool_used, request.paths, request.command, request.error or request.output)
        injection = _inject(session, request, lambda context: event(context, deadline))
        status = {"status": session.status_line()} if injection.message else {}
        return {"message": injection.message, "marks": injection.marks} | status

    def _settle(self, session: Session, request: Request, _: float) -> Frame:
        session.reply(request.prompt or "", request.reply, request.files)
        self._clock.look_for_work(session.caller.settings)
        return _disputes_to_ask(session, request)

    def _split_summary(self, _session: Session, request: Request, _: float) -> Frame:
        summary, export = split_summary(request.summary)
        return {"summary": summary, "export": export}

    def _ingest(self, session: Session, request: Request, deadline: float) -> Frame:
        session.compacted(request.compaction, request.export)
        return self._compacted(session, request, deadline)

    def _compacted(self, session: Session, request: Request, _: float) -> Frame:
        with _given(session, request) as given:
            given.clear()
        self._services.turns.current(request.session).recalled_for_tools.clear()
        return {}

    def _end(self, session: Session, reason: str) -> Frame:
        self._open_session = None
        session.end(reason)
        self._clock.look_for_work(session.caller.settings)
        return {}

    def _command(self, session: Session, request: Request, _: float) -> Frame:
        args = str(request.args or "")
        self._slash_commands.run(self._services, session.caller, request.name, args, dialogs=request.dialogs)
        session.notices += take_hand_edit_notices(self._services, session.caller)
        return {"status": session.status_line()}

    def _dispute(self, session: Session, request: Request, _: float) -> Frame:
        """Ask the user about the `proposal` that a tool has just made, or else about all that are new."""
        services, caller, screen = self._services, session.caller, Screen(self._connection.call, True)
        if not request.proposal:
            ask_between_turns(screen, services, caller)
        for proposal in review.disputes(services, caller):
            if proposal.id == request.proposal and (
                verdict := ask_in_turn(screen, services, caller, proposal)
            ):
                return tools.after_verdict(services, caller, proposal, verdict)._asdict()
        return {}

    def _tool(self, session: Session, request: Request, deadline: float) -> Frame:
        """With a `name`, the agent calls one of our tools. Without, it has used one of its own."""
        if not request.name:
            return self._tool_used(session, request, deadline)
        result = tools.call_tool(self._services, session.caller, request.name, request.args or {}, wait=False)
        with _given(session, request) as given:
            given.add(result.marks)
        return result._asdict() | {"status": session.status_line()}

    def _query(self, session: Session, request: Request, _: float) -> Frame:
        if session.is_off:
            return {"type": "result", "results": []}
        matches = recall.recall(
            self._services,
            session.caller,
            _required(request.query, "query"),
            limit=request.top_k,
            min_relevance=request.min_relevance,
            wait=request.wait,
        )
        session.notices += recall.recall_problems(self._services, session.caller)
        results = [
            {
                "id": match.entry.id,
                "content": f"[{match.entry.section}] {mask(match.entry.full_text)}",
                "context": mask(match.entry.context),
                "relevance": match.relevance,
                "timestamp": match.entry.timestamp,
                "source": file_name(match.entry),
                "entry": transfer.as_json(match.entry),
            }
            for match in matches
        ]
        return {"type": "result", "results": results}

    def _stats(self, *_: object) -> Frame:
        stats = self._services.index.stats()
        provider, model, dim = stats.identity or self._services.embedder.identity
        return {
            "index_generation": stats.generation,
            "chunk_count": stats.chunks,
            "pending": stats.pending,
            "embedding_provider": provider,
            "embedding_model": model,
            "embedding_dim": dim,
        }

    def _reindex(self, session: Session, request: Request, _: float) -> Frame:
        """The original's `documents` are ignored, since the Markdown is the truth."""
        caller = session.caller
        if request.env is None:  # a client that sends no settings does not choose the embedder
            caller = dataclasses.replace(caller, settings=self._services.settings)
        indexed = recall.reindex(self._services, caller)
        return {"indexed": indexed, "index_generation": self._services.index.stats().generation}

    def _stop(self, *_: object) -> Frame:
        self._clock.stop()
        return {}


def _given(session: Session, request: Request) -> AbstractContextManager[Given]:
    """The record of what the session was given. It is a blank that is not kept if the client keeps marks."""
    is_kept = request.marks is None and not session.is_off
    return given_to(session.services, request.session if is_kept else "")


def _inject(session: Session, request: Request, event: Callable[[ModelContext], Injection]) -> Injection:
    """Run an event with what the model has: by the client's marks, or else by the sidecar's own record."""
    if request.marks is not None:
        return event(ModelContext(request.cap, request.marks))
    with _given(session, request) as given:
        if request.cap.seen:
            given.add(cap=request.cap)
        injection = event(given.context)
        given.add(injection.marks, injection.cap)
    return injection


def _disputes_to_ask(session: Session, request: Request) -> Frame:
    """Tells a client with dialogs to send `dispute` when the user is free."""
    can_ask = request.dialogs and not (session.is_off or request.subagent)
    return {"disputes": True} if can_ask and review.unasked_disputes(session.services, session.caller) else {}


def _required(value: T | None, field: str) -> T:
    if value is None:
        raise PiMemoryError(f"Bad frame: it needs `{field}`.")
    return value
