"""Time the steps of a session's events and record them for `why`, without cluttering the steps."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

from pi_memory._actions import why
from pi_memory._services import Caller, Services

if TYPE_CHECKING:
    from pi_memory._recall.ranking import Hit, Ranking
    from pi_memory._topics.choosing import Choice

_JOB = "Recording a turn for `why`"


class Traced(Protocol):
    """What this module needs of a `Session`."""

    services: Services
    caller: Caller
    stopwatch: why.Stopwatch


S = TypeVar("S", bound=Traced)
P = ParamSpec("P")
T = TypeVar("T")


def timed(step: str) -> Callable[[Callable[Concatenate[S, P], T]], Callable[Concatenate[S, P], T]]:
    """Have a method's duration kept on its session's stopwatch, under the name `step`."""

    def decorate(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
        @wraps(method)
        def run(session: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
            with session.stopwatch.step(step):
                return method(session, *args, **kwargs)

        return run

    return decorate


def record_prompt(
    session: Traced,
    prompt: str,
    choice: "Choice",
    ranking: "Ranking",
    recalled: Sequence["Hit"],
    left_out: Sequence["Hit"],
    card_sent: bool,
    withdrawn: list[str],
) -> None:
    """Save a prompt's trace in the background, so that the turn does not wait for it."""

    def save() -> None:
        trace = why.make_trace(session.caller, prompt, choice, ranking, recalled, left_out, session.stopwatch)
        trace.card, trace.withdrawn = card_sent, withdrawn
        why.save_trace(session.services, session.caller, trace)

    if not session.caller.ephemeral:
        session.services.jobs.run_in_order(_JOB, save)


def record_tool_call(services: Services, caller: Caller, recalled: Sequence["Hit"]) -> None:
    """Add what was recalled for a tool call to the trace of the turn that ran it."""

    def save() -> None:
        if trace := why.last_trace(services, caller):
            trace.injected += map(why.TracedHit.of, recalled)
            why.save_trace(services, caller, trace)

    if recalled and not caller.ephemeral:
        services.jobs.run_in_order(_JOB, save)


def timing(
    session: Traced, ranking: "Ranking", recalled: Sequence["Hit"], rewritten: bool, rewrite_was_cached: bool
) -> dict[str, Any] | None:
    """The record that PI_MEMORY_DEBUG prints, with the fields of @chendpoc/pi-memory's. Else None."""
    if not session.caller.settings.debug:
        return None
    return {
        "phase": "preflight",
        "event": "recall",
        "intent_ms": round(session.stopwatch.ms.get("intent", 0)),
        "intent_skipped": not rewritten,
        "intent_cache_hit": rewrite_was_cached,
        "sidecar_ms": round(sum(session.stopwatch.ms.values())),
        "cache_hit": ranking.cached,
        "fallback": False,
        "results": len(recalled),
    }
