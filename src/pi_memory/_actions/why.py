"""The verb `why`, and the traces that it shows: what one preflight did and why, bounded and masked."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from pi_memory._actions.caps import render_cap
from pi_memory._actions.recall import IN_CONTEXT, prepare_index, select_for_message
from pi_memory._entries.model import now
from pi_memory._errors import PiMemoryError
from pi_memory._recall.render import brief
from pi_memory._services import Caller, Services
from pi_memory._workspace.state import Records

if TYPE_CHECKING:
    from pi_memory._recall.ranking import Hit, Ranking
    from pi_memory._topics.choosing import Choice

_SESSIONS_KEPT, _PROJECTS_KEPT = 8, 500


class TracedHit(msgspec.Struct, frozen=True):
    """An entry that recall weighed, with its scores."""

    id: str
    text: str
    relevance: float
    semantic: float
    lexical: float
    reason: str
    """What kept it out, or what it went in for if not the prompt."""
    cue: str = ""
    """The cue that decided, if one was nearer to the prompt than the entry's text."""
    words: tuple[str, ...] = ()
    """The prompt's words that the entry or its cues have too."""

    @classmethod
    def of(cls, hit: "Hit") -> "TracedHit":
        """The hit with its text cut short and its scores rounded."""
        relevance, semantic, lexical = (
            round(float(x), 3) for x in (hit.relevance, hit.semantic, hit.lexical)
        )
        text, words = brief(hit.entry.full_text), tuple(brief(word, 40) for word in hit.words)
        return cls(hit.entry.id, text, relevance, semantic, lexical, hit.reason, brief(hit.cue), words)


class Trace(msgspec.Struct, kw_only=True):
    """One prompt, the topic and the entries that it got, and how long each step took."""

    at: str
    prompt: str
    topic: str | None = None
    title: str = ""
    how: str = "none"
    """How the topic was chosen."""
    score: float = 0.0
    card: bool = False
    """Whether the topic's card went in."""
    related: str = ""
    """The title of the topic whose card went in as possibly related."""
    semantic: bool = False
    """False when recall went by words alone."""
    min_relevance: float
    injected: list[TracedHit] = []
    misses: list[TracedHit] = []
    withdrawn: list[str] = []
    ms: dict[str, float] = {}


class Stopwatch:
    """Times the steps of a preflight."""

    def __init__(self) -> None:
        self.ms: dict[str, float] = {}

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Keep the block's duration under this name."""
        began = time.monotonic()
        yield
        self.ms[name] = round((time.monotonic() - began) * 1000, 2)


def why(services: Services, caller: Caller, prompt: str | None, *, wait: bool) -> Trace:
    """Explain the last turn or, given a prompt, what that would get in a new session.

    A tried prompt's `injected` includes what the cap holds already, with that as its reason.
    Trying a prompt records nothing. Unless it is to `wait` for the embedder, it keeps to the budget.
    """
    if prompt is not None:
        return _try_prompt(services, caller, prompt, prepare_index(services, caller, wait=wait))
    services.jobs.wait_for_queued_jobs()
    if trace := last_trace(services, caller):
        return trace
    raise PiMemoryError("No turn is on record here yet. Give `why` a prompt to try.")


def make_trace(
    caller: Caller,
    prompt: str,
    choice: "Choice",
    ranking: "Ranking",
    recalled: Sequence["Hit"],
    left_out: Sequence["Hit"],
    stopwatch: Stopwatch,
) -> Trace:
    """The trace of a prompt that got this topic and this ranking."""
    return Trace(
        at=now(),
        prompt=brief(prompt),
        topic=choice.topic.id if choice.topic else None,
        title=brief(choice.topic.title) if choice.topic else "",
        how=choice.how,
        related=brief(choice.related.title) if choice.related else "",
        score=round(float(choice.score), 3),
        semantic=ranking.semantic,
        min_relevance=caller.settings.min_relevance,
        injected=[TracedHit.of(hit) for hit in recalled],
        misses=[TracedHit.of(hit) for hit in (*left_out, *ranking.misses)],
        ms=stopwatch.ms,
    )


def save_trace(services: Services, caller: Caller, trace: Trace) -> None:
    """Keep a trace as the last of the caller's session. A project keeps those of its latest sessions."""
    others = [item for item in _project_traces(services, caller).items() if item[0] != caller.session]
    _table(services).put(caller.scope or "global", dict([*others, (caller.session, trace)][-_SESSIONS_KEPT:]))


def last_trace(services: Services, caller: Caller) -> Trace | None:
    """The last trace of the caller's session or, outside a session, of the project."""
    return _project_traces(services, caller).get(caller.session or last_session(services, caller))


def last_session(services: Services, caller: Caller) -> str:
    """The id of the session that last had a prompt in this project; empty if none has."""
    return next(reversed(_project_traces(services, caller)), "")


def erase_traces(services: Services) -> None:
    """Delete every project's traces."""
    _table(services).clear()


def _try_prompt(services: Services, caller: Caller, prompt: str, deadline: float | None) -> Trace:
    stopwatch = Stopwatch()
    with stopwatch.step("embedding"):
        query = services.index.ask(prompt)
        query.vector(deadline)
    with stopwatch.step("topic"):
        choice = services.topics.try_prompt(caller.session, caller.project, query)
    with stopwatch.step("recall"):
        ranking = services.index.rank(query, caller.scopes, caller.settings, deadline=deadline)
    recalled, left_out = select_for_message(ranking.hits, ())
    in_cap = render_cap(services, caller).seen
    recalled = [replace(hit, reason=IN_CONTEXT) if hit.entry.id in in_cap else hit for hit in recalled]
    return make_trace(caller, prompt, choice, ranking, recalled, left_out, stopwatch)


def _table(services: Services) -> Records[dict[str, Trace]]:
    return services.state.records("traces", dict[str, Trace], keep=_PROJECTS_KEPT)


def _project_traces(services: Services, caller: Caller) -> dict[str, Trace]:
    return _table(services).get(caller.scope or "global") or {}
