"""Decide whose helper model, key and settings a background job runs with.

A session's words go only to the helper that the session chose. Keys are never stored, so a job takes its key
from a session of its own project or from whoever started the job, and only for the very same server.
"""

import dataclasses

from pi_memory._entries.model import Actor
from pi_memory._errors import PiMemoryError
from pi_memory._hosts import host_of_model
from pi_memory._learning.queue import Queued
from pi_memory._learning.report import RunOptions
from pi_memory._learning.sessions import latest_session
from pi_memory._llm.route import Route, route_of, with_route
from pi_memory._services import Caller, Services
from pi_memory._workspace.settings import Settings


class KeyMissing(PiMemoryError):
    """A session's helper model needs a key that this process has not been given."""

    def __init__(self, route: Route) -> None:
        super().__init__(
            f"The helper model {route.label} needs its key, which is never stored, so its work waits. Start "
            "a session in that project with the key set, or run `pi-memory learn` with it set."
        )


def caller_for_job(services: Services, starter: Caller, session: Queued, options: RunOptions) -> Caller:
    """The caller that a job for this session runs as, as yet without a project. Raises `KeyMissing`."""
    if options.started_by == "user" and not starter.is_user:
        # A model's shell has its own session's settings, which must not decide for any other session.
        options = dataclasses.replace(options, started_by="schedule")
    route = _route(session, starter.settings, options)
    recent = services.recent_callers(session.project_id)
    # After a failure the user may have mended a key, so then the latest session comes before the job's own.
    own = [] if session.failures or session.sessionFile not in recent else [recent[session.sessionFile]]
    candidates = [*own, *recent.values(), starter]

    same_server = [c.settings for c in candidates if route_of(c.settings).server == route.server]
    key_source = next((settings for settings in same_server if route_of(settings).needs_key), None)
    if route.needs_key and not key_source:
        raise KeyMissing(route)

    follows_session = options.started_by == "sidecar" and session.review is not None
    settings = dataclasses.replace(
        with_route(candidates[0].settings, route, key_source),
        review=bool(session.review) or (starter.settings.review and not follows_session),
        scope=session.scope or starter.settings.scope,
        learn_failures=_learn_failures(session, starter.settings, options),
    )
    same_host = [c for c in candidates if c.settings.pi_dir == settings.pi_dir]
    # Keys for an agent's own provider are among the variables of that agent's sessions.
    same_host.sort(key=lambda caller: caller.host is not host_of_model(route.model or session.model or ""))
    return Caller(
        Actor("agent"),
        settings,
        None,
        starter.host,
        model=session.model or "",
        live_sessions=tuple(ask for caller in same_host for ask in caller.live_sessions),
        environment=next((caller.environment for caller in same_host if caller.environment), None),
    )


def _learn_failures(session: Queued, starter: Settings, options: RunOptions) -> str:
    """A no from the session or the starter holds. Only the user's own command widens what a session chose."""
    chosen = {session.learnFailures or starter.learn_failures}
    if options.started_by == "user" or starter.learn_failures == "0":
        chosen.add(starter.learn_failures)
    if chosen - {"session", "1"}:
        return "0"
    return "1" if "1" in chosen else "session"


def caller_for_scope(services: Services, starter: Caller, scope: str, options: RunOptions) -> Caller:
    """The caller that a job on a scope's entries runs as: that of its latest session. Raises `KeyMissing`.

    Unless forced it gets half of the daily limits, so that a backlog cannot starve the other jobs.
    """
    caller = caller_for_job(services, starter, latest_session(services, scope), options)
    if options.force:
        return caller
    halved = dataclasses.replace(
        caller.settings,
        helper_daily_calls=(caller.settings.helper_daily_calls + 1) // 2,
        helper_daily_tokens=(caller.settings.helper_daily_tokens + 1) // 2,
    )
    return dataclasses.replace(caller, settings=halved)


def _route(session: Queued, starter: Settings, options: RunOptions) -> Route:
    """The session's own route, except where the user, by starting the job, says otherwise."""
    asked = route_of(starter)
    own = session.route or _route_of_older_line(session, starter)
    if options.started_by != "sidecar" and asked.kind == "off":
        return asked
    if options.started_by != "user":
        return own
    if options.reassign or (asked.is_named and not own.is_named):
        return asked
    return Route("host", own.url) if own.kind == "off" else own


def _route_of_older_line(session: Queued, starter: Settings) -> Route:
    """For a line that stores no route: the starter's, with the line's own HELPER_MODEL if it has one."""
    if session.helper is None:
        return route_of(starter)
    same_provider = session.helper.partition("/")[0] == starter.helper_model.partition("/")[0]
    key = starter.helper_api_key if same_provider else ""
    return route_of(dataclasses.replace(starter, helper_model=session.helper, helper_api_key=key))
