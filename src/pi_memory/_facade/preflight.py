"""Preflight, from top to bottom: a prompt's topic, its recall, and the one message that carries them."""

import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from pi_memory._entries.model import Entry, now
from pi_memory._errors import describe
from pi_memory._facade import context, trace
from pi_memory._facade.context import WITHDRAWN, Marks
from pi_memory._facade.core import View
from pi_memory._facade.facade import Facade
from pi_memory._llm import NO_FALLBACK, Bridge, is_named, open_helper
from pi_memory._recall import render
from pi_memory._recall.cap import Cap
from pi_memory._recall.index import Hit, Query, Ranking
from pi_memory._topics.model import Topic
from pi_memory._topics.topics import Choice

MAX_RECALL_CHARS = 24_000
_RESERVE_SECONDS = 0.05
"""Of the budget, for what follows the wait for a vector."""
_COMMAND = re.compile(r"\A/(?:skill:)?[\w.-]+\s+")
_NO_TOPIC = Choice(None, "none", 0.0, False)


@dataclass(frozen=True)
class Turn:
    prompt: str
    deadline: float
    """On the clock of `time.monotonic`."""
    cap: Cap = field(default_factory=Cap)
    marks: Sequence[Marks] = ()
    session_name: str = ""
    bridge: Bridge | None = None


class Injection(msgspec.Struct, kw_only=True):
    topic: str | None = None
    message: str = ""
    marks: Marks = msgspec.field(default_factory=Marks)
    cap: Cap | None = None
    show: str = ""
    """For the user's eyes."""
    timing: dict[str, Any] | None = None
    notices: list[str] = []


class _Stopwatch:
    def __init__(self) -> None:
        self.ms: dict[str, float] = {}
        self._last = time.monotonic()

    def lap(self, step: str) -> None:
        before, self._last = self._last, time.monotonic()
        self.ms[step] = round((self._last - before) * 1000, 2)


def preflight(view: View, turn: Turn) -> Injection:
    with view.core.store.cached_reads():
        return _preflight(view, turn)


def _preflight(view: View, turn: Turn) -> Injection:
    core, session, out, watch = view.core, view.actor.session, Injection(), _Stopwatch()
    prompt, deadline = spoken(turn.prompt), turn.deadline - _RESERVE_SECONDS
    query, intent = core.index.ask(prompt), _start_intent(view, turn, prompt)
    intent_cached = bool(intent and intent.done())

    # While the embedder's process works on the prompt: what the model has, and whether it still holds.
    known, changed, gone, added, out.marks.cap, out.cap = context.update(view, turn.cap, turn.marks)
    out.notices = Facade.of(view).troubles()
    watch.lap("context")

    about = ""
    with _noting_failure(out):
        about = core.topics.context(session) if query.terse else ""
    ranking = core.index.rank(query, view.scopes, view.settings, deadline=deadline, context=about)
    vector = query.vector(deadline)
    watch.lap("recall")

    choice, card = _NO_TOPIC, ""
    with _noting_failure(out):
        choice = core.topics.choose(session, view.project, prompt, vector, turn.session_name)
        card = _card(view, turn, choice.topic, out) if choice.topic and choice.sure else ""
        out.topic = choice.topic.id if choice.topic else None
    watch.lap("topic")
    if intent:
        ranking = _with_intent(view, ranking, intent, query, deadline)
        watch.lap("intent")

    recalled, left_out = _fresh(ranking.hits, known)
    entries = [hit.entry for hit in recalled]
    out.marks.seen = context.digests([*changed, *added, *entries]) | dict.fromkeys(gone, WITHDRAWN)
    out.message = render.fenced(
        render.withdrawal(gone),
        render.listing("Changed since you saw them; the earlier wording no longer holds:", changed),
        render.listing("Also in memory:", added),
        render.listing("Recalled for the next message:", entries),
        card,
    )
    watch.lap("rendering")

    def record() -> None:
        noted = _trace(view, prompt, choice, ranking, recalled, left_out, watch)
        noted.card, noted.withdrawn = bool(card), gone
        trace.keep(view, session, noted)

    core.later(record)
    if view.settings.debug:
        out.timing = {
            "phase": "preflight",
            "event": "recall",
            "intent_ms": round(watch.ms.get("intent", 0)),
            "intent_skipped": not intent,
            "intent_cache_hit": intent_cached,
            "sidecar_ms": round(sum(watch.ms.values())),
            "cache_hit": ranking.cached,
            "fallback": False,
            "results": len(entries),
        }
    return out


def failure(view: View, turn: Turn) -> Injection:
    """The entries that explain a failed command, whose output is the turn's prompt."""
    index = view.core.index
    deadline = turn.deadline - _RESERVE_SECONDS
    ranking = index.rank(index.ask(turn.prompt), view.scopes, view.settings, deadline=deadline, error=True)
    hits = _fresh(ranking.hits, context.seen(turn.cap, turn.marks))[0]
    entries = [hit.entry for hit in hits]

    def record() -> None:
        if hits and (noted := trace.last(view, view.actor.session)):
            noted.injected += [trace.weighed(replace(hit, reason="for a failed command")) for hit in hits]
            trace.keep(view, view.actor.session, noted)

    view.core.later(record)
    message = render.fenced(render.listing("May explain this failure:", entries))
    return Injection(message=message, marks=Marks(context.digests(entries)))


def trial(view: View, prompt: str, deadline: float | None) -> trace.Trace:
    core, watch = view.core, _Stopwatch()
    query = core.index.ask(prompt)
    vector = query.vector(deadline)
    watch.lap("embedding")
    choice = core.topics.choose(view.actor.session, view.project, prompt, vector, trial=True)
    watch.lap("topic")
    ranking = core.index.rank(query, view.scopes, view.settings, deadline=deadline)
    watch.lap("recall")
    return _trace(view, prompt, choice, ranking, *_fresh(ranking.hits, {}), watch)


def spoken(prompt: str) -> str:
    """A prompt less the skill or template that it calls."""
    return _COMMAND.sub("", prompt) or prompt


@contextmanager
def _noting_failure(out: Injection) -> Iterator[None]:
    """Recall does not need the ledger, and goes on without it."""
    try:
        yield
    except Exception as error:
        out.notices.append(describe(error))


def _card(view: View, turn: Turn, topic: Topic, out: Injection) -> str:
    """The topic's card, unless the model has it."""
    topics, session = view.core.topics, view.actor.session
    if not topics.card_is_news(session, topic, [marks.card for marks in turn.marks if marks.card]):
        return ""
    card = topics.card(topic)
    text, out.marks.card = render.quoted(card.text), card.mark
    if view.core.ledger.config().inject_display == "debug":
        out.show = text
    if time.monotonic() < turn.deadline:  # else the turn has gone on without it
        topics.log_injected(session, topic)
    return text


def _fresh(hits: Sequence[Hit], known: dict[str, str]) -> tuple[list[Hit], list[Hit]]:
    """The hits that go in, and the others, each with what kept it out."""
    taken, left_out, room = [], [], MAX_RECALL_CHARS
    for hit in hits:
        if hit.entry.id in known:
            left_out.append(replace(hit, reason="already in context"))
        elif (room := room - len(hit.entry.text)) < 0:
            left_out.append(replace(hit, reason="the message is full"))
        else:
            taken.append(hit)
    return taken, left_out


def _start_intent(view: View, turn: Turn, prompt: str) -> Future[str] | None:
    if not is_named(view.settings):
        return None
    from pi_memory._learning import points_to_past

    core, settings = view.core, view.settings
    helper = points_to_past(prompt) and open_helper(
        core.folder, settings, "", turn.bridge, fallback=NO_FALLBACK
    )
    return core.intents.start(view.actor.session, prompt, helper, settings) if helper else None


def _with_intent(view: View, plain: Ranking, intent: Future[str], query: Query, deadline: float) -> Ranking:
    """The best of the plain query's hits and the helper's query's, if that comes in half the time left."""
    wait([intent], (deadline - time.monotonic()) / 2)
    if not intent.done() or intent.result() in ("", query.text):
        return plain
    index, best = view.core.index, dict[Entry, Hit]()
    other = index.rank(index.ask(intent.result()), view.scopes, view.settings, deadline=deadline)
    for hit in sorted((*plain.hits, *other.hits), key=lambda hit: -hit.relevance):
        best.setdefault(hit.entry, hit)
    misses = tuple(miss for miss in plain.misses if miss.entry not in best)
    return replace(plain, hits=tuple(best.values())[: view.settings.top_k], misses=misses)


def _trace(
    view: View,
    prompt: str,
    choice: Choice,
    ranking: Ranking,
    recalled: Sequence[Hit],
    left_out: Sequence[Hit],
    watch: _Stopwatch,
) -> trace.Trace:
    return trace.Trace(
        at=now(),
        prompt=render.brief(prompt),
        topic=choice.topic.id if choice.topic else None,
        title=render.brief(choice.topic.title) if choice.topic else "",
        how=choice.how + " (unsure)" * bool(choice.topic and not choice.sure),
        score=round(float(choice.score), 3),
        semantic=ranking.semantic,
        min_relevance=view.settings.min_relevance,
        injected=[trace.weighed(hit) for hit in recalled],
        misses=[trace.weighed(hit) for hit in (*left_out, *ranking.misses)],
        ms=watch.ms,
    )
