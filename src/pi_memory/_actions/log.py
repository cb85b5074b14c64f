"""The verbs that find past work: `log` for the user, and `search_past` for a model's question."""

import dataclasses
import math
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec

from pi_memory._actions import transcripts
from pi_memory._errors import PiMemoryError
from pi_memory._hosts import host_of
from pi_memory._hosts.base import NotASession
from pi_memory._recall import phrases
from pi_memory._recall.phrases import Clause
from pi_memory._recall.transcripts import (
    IndexDamaged,
    IndexedMessage,
    IndexedSession,
    Said,
    TranscriptIndex,
    open_index,
)
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._topics.model import Stint, Topic

DEFAULT_LIMIT, MAX_LIMIT = 50, 10_000
EXCERPT_CHARS = 400
_UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "mo": 30 * 86_400, "y": 365 * 86_400}
_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(mo|[mhdwy])(?:in(?:ute)?|our|ay|eek|nth|ear)?s?")
_OPENED_WITHIN_MS = 3_600_000
_LOOSE_CLAUSES, _CANDIDATES_A_CLAUSE = 12, 60


class Work(msgspec.Struct, frozen=True, kw_only=True):
    """One line of the log: a topic, or something that was said. Its texts are masked."""

    kind: Literal["topic", "message"]
    at: str
    """Local time, in ISO 8601 with its offset."""
    project: str
    """The project's name; empty outside one."""
    session: str
    """The session's id; empty if it is not known."""
    text: str
    project_id: str = ""
    topic: str = ""
    """The topic's id."""
    role: str = ""
    """Who said a message: "user" or "assistant"."""
    reopen: str = ""
    """The shell command that opens the session again; empty if it has no file on this machine."""
    agent: str = ""
    """The agent that wrote that file, such as "pi"."""


class PastWork(msgspec.Struct, frozen=True):
    """What a search or a listing found."""

    work: list[Work]
    has_more: bool = False
    problems: list[str] = []
    """What could not be searched, and why."""


def parse_since(text: str) -> int:
    """An age such as `7d`, or a date, as epoch milliseconds. Raises `PiMemoryError`."""
    if age := _AGE.fullmatch(text.strip().lower()):
        return max(round((time.time() - float(age[1]) * _UNIT_SECONDS[age[2]]) * 1000), 0)
    with suppress(ValueError, OverflowError, OSError):
        return max(round(datetime.fromisoformat(text.strip()).timestamp() * 1000), 0)
    raise PiMemoryError(
        f"{text[:40]!r} is not a time. Give an age (12h, 7d, 2w, 6mo) or a date (2026-03-01)."
    )


def log(
    services: Services,
    caller: Caller,
    query: str = "",
    *,
    since: int = 0,
    everywhere: bool = False,
    limit: int = DEFAULT_LIMIT,
    progress: Callable[[str], None] = lambda _: None,
) -> PastWork:
    """Past work, newest first: at most `limit` topics and as many messages.

    With a query, those that hold all its words. Without, each topic once for every session that worked on
    it, and the opening prompt of each other session. Only the user can look `everywhere`.
    """
    if not 1 <= limit <= MAX_LIMIT:
        raise PiMemoryError(f"The limit must be between 1 and {MAX_LIMIT:,}.")
    clauses = phrases.clauses_of(query)
    if (query.strip() and not clauses) or not _has_a_past(services):
        return PastWork([])
    services.jobs.wait_for_queued_jobs()
    problems = transcripts.catch_up(services, progress=progress)
    scopes = None if everywhere and caller.is_user else caller.own_scopes
    topics = _topics(services, scopes, problems)

    def read() -> PastWork:
        with open_index(services.folder) as index:
            finder = _Finder(services, caller, index, scopes, clauses)
            both = finder.matches(topics, since) if clauses else finder.sessions(topics, since)
            found = [list(islice(each, limit + 1)) for each in both]
        work = [line for each in found for line in each[:limit]]
        work.sort(key=lambda line: datetime.fromisoformat(line.at), reverse=True)
        return PastWork(work, any(len(each) > limit for each in found), problems)

    with suppress(IndexDamaged):
        return read()
    transcripts.catch_up(services, progress=progress)
    return read()


def sessions_of(services: Services, caller: Caller, topic: Topic) -> list[Work]:
    """Each session's work on one topic, newest first."""
    transcripts.catch_up(services)
    with open_index(services.folder) as index:
        return list(_Finder(services, caller, index, [topic.project_id], ()).sessions([topic], 0)[0])


def search_past(
    services: Services, caller: Caller, query: str, *, limit: int, seconds: float | None
) -> PastWork:
    """The project's topics and messages that hold most of a question's words, at most `limit` of each.

    It waits so many `seconds` for sessions that are not indexed yet; with None, until all are.
    """
    clauses = phrases.loose_clauses_of(query)[:_LOOSE_CLAUSES]
    if not clauses or not _has_a_past(services):
        return PastWork([])
    problems = [] if _catch_up_within(services, seconds) else ["Some sessions are not indexed yet."]
    topics, work = _topics(services, caller.own_scopes, problems), []
    try:
        with open_index(services.folder) as index:
            work = _Finder(services, caller, index, caller.own_scopes, clauses).nearest(topics, limit)
    except (PiMemoryError, OSError) as error:  # the entries can still be given
        services.jobs.record_failure(transcripts.JOB, "", error)
        problems.append("Past sessions could not be searched.")
    return PastWork(work, problems=problems)


def _has_a_past(services: Services) -> bool:
    """Looking must not create a memory folder. The original's ledger is adopted into one, though."""
    return services.folder.root.is_dir() or bool(services.ledger.topics())


def _catch_up_within(services: Services, seconds: float | None) -> bool:
    """Whether the index became current in time. What is left over is done by the sidecar's upkeep."""
    deadline, done = time.monotonic() + (math.inf if seconds is None else seconds), threading.Event()

    def catch_up() -> None:
        try:
            transcripts.catch_up(services, should_stop=lambda: time.monotonic() > deadline)
        finally:
            done.set()

    services.jobs.run_concurrently(transcripts.JOB, catch_up)
    return done.wait(seconds) and time.monotonic() <= deadline


def _topics(services: Services, scopes: Collection[str] | None, problems: list[str]) -> list[Topic]:
    """The topics of these scopes, newest first. A ledger that cannot be read is added to `problems`."""
    try:
        services.flush_topics()
        topics = services.ledger.topics().values()
    except PiMemoryError as error:
        problems.append(str(error))
        return []
    seen = (topic for topic in topics if scopes is None or topic.project_id in scopes or topic.is_unplaced)
    return sorted(seen, key=lambda topic: topic.last_updated, reverse=True)


@dataclasses.dataclass
class _Finder:
    """One look at the open index and the topics, which turns what it finds into `Work`."""

    services: Services
    caller: Caller
    index: TranscriptIndex
    scopes: Collection[str] | None
    clauses: Sequence[Clause]

    def matches(self, topics: Iterable[Topic], since: int) -> tuple[Iterator[Work], Iterator[Work]]:
        """The topics and the messages that meet every clause, each newest first."""
        recent = (topic for topic in topics if topic.last_updated >= since)
        matching = (topic for topic in recent if len(self._met(_terms(topic))) == len(self.clauses))
        found = self.index.search(self.clauses, self.scopes, since)
        return (
            (self._topic(topic, self._stints(topic)[-1].session, topic.last_updated) for topic in matching),
            (self._message(said.message, said.session, said.message.at) for said in found),
        )

    def sessions(self, topics: Iterable[Topic], since: int) -> tuple[Iterator[Work], Iterator[Work]]:
        """Each session's work on each topic, and the sessions that have no topic, each newest first."""
        stints = [(stint, topic) for topic in topics for stint in self._stints(topic)]
        stints.sort(key=lambda pair: pair[0].until, reverse=True)
        with_topic = {stint.session for stint, _ in stints}
        others = (s for s in self.index.latest_sessions(self.scopes, since) if s.session not in with_topic)
        return (
            (
                self._topic(topic, stint.session, stint.until)
                for stint, topic in stints
                if stint.until >= since
            ),
            (self._message(first, s, s.last_at) for s in others if (first := self.index.opening(s))),
        )

    def nearest(self, topics: Iterable[Topic], limit: int) -> list[Work]:
        """The topics, then the messages, that meet half of the clauses or more. Rare ones count for more."""
        candidates: dict[str, Said] = {}
        weights: dict[Clause, float] = {}
        for clauses in (self.clauses, *([clause] for clause in self.clauses)):
            found = list(islice(self.index.search(clauses, self.scopes), _CANDIDATES_A_CLAUSE))
            candidates |= {said.message.key: said for said in found}
            weights[clauses[0]] = 1 / math.log(3 + len(found))

        def score(terms: str) -> float:
            met = self._met(terms)
            enough = 2 * len(met) >= len(self.clauses) and len(met) >= min(2, len(self.clauses))
            return sum(map(weights.__getitem__, met)) if enough else 0

        def rank(said: Said) -> tuple[float, bool, int]:
            return score(said.terms), said.session.session != self.caller.session, said.message.at

        scored = [(points, topic) for topic in topics if (points := score(_terms(topic)))]
        best_topics = [topic for _, topic in sorted(scored, key=lambda pair: -pair[0])[:limit]]
        best_said = sorted((s for s in candidates.values() if score(s.terms)), key=rank, reverse=True)[:limit]
        return [
            *(
                self._topic(topic, self._stints(topic)[-1].session, topic.last_updated)
                for topic in best_topics
            ),
            *(self._message(said.message, said.session, said.message.at) for said in best_said),
        ]

    def _met(self, terms: str) -> list[Clause]:
        return [clause for clause in self.clauses if phrases.holds(terms, clause)]

    def _stints(self, topic: Topic) -> Sequence[Stint]:
        """An older ledger names no session, so look for the one in which the opening prompt was said."""
        if topic.stints:
            return topic.stints
        opening = phrases.clauses_of(
            topic.source.first_seen[:200].rpartition(" ")[0] or topic.source.first_seen[:8]
        )
        session = ""
        if opening and topic.created:
            around = topic.created - _OPENED_WITHIN_MS, topic.created + _OPENED_WITHIN_MS
            found = islice(self.index.search(opening, [topic.project_id], *around), _CANDIDATES_A_CLAUSE)
            prompts = [said for said in found if said.message.role == "user"]
            if prompts:
                session = min(prompts, key=lambda said: abs(said.message.at - topic.created)).session.session
        return [Stint(session=session, since=topic.created, until=topic.last_updated)]

    def _topic(self, topic: Topic, session: str, at: int) -> Work:
        """Its title, and the field that best meets the query unless the title is that."""
        title, *fields = map(mask, _fields(topic))
        best = max([title, *fields], key=lambda field: len(self._met(phrases.terms_of(field))))
        text = title if best == title else f"{title}: {phrases.excerpt(best, self.clauses, EXCERPT_CHARS)}"
        agent, reopen = self._agent_and_command(self.index.session_with_id(session) if session else None)
        return Work(
            kind="topic",
            at=_local_time(at),
            project=self._project_names.get(topic.project_id)
            or (Path(topic.project).name if topic.project_id else ""),
            session=session,
            text=text,
            project_id=topic.project_id,
            topic=topic.id,
            reopen=reopen,
            agent=agent,
        )

    def _message(self, message: IndexedMessage, session: IndexedSession, at: int) -> Work:
        agent, reopen = self._agent_and_command(session)
        return Work(
            kind="message",
            at=_local_time(at),
            project=session.project,
            session=session.session,
            # Masked again, since the rules may have grown since it was indexed.
            text=mask(phrases.excerpt(message.text, self.clauses, EXCERPT_CHARS)),
            project_id=session.scope or "",
            role=message.role,
            reopen=reopen,
            agent=agent,
        )

    def _agent_and_command(self, session: IndexedSession | None) -> tuple[str, str]:
        """The agent that wrote a session's file, and the command that reopens it."""
        if session and session.file:
            with suppress(NotASession, OSError):
                host = host_of(Path(session.file))
                return host.name, host.reopen_command(Path(session.file))
        return "", ""

    @cached_property
    def _project_names(self) -> dict[str, str]:
        return {id_: file.name for id_, file in self.services.projects.known().items()}


def _fields(topic: Topic) -> list[str]:
    """All of a topic that is searched, the title first."""
    decisions = (decision.text for decision in topic.decisions)
    return [
        topic.title,
        topic.outcome,
        *decisions,
        topic.progress,
        topic.source.first_seen,
        " ".join(topic.tags),
    ]


def _terms(topic: Topic) -> str:
    return _terms_of_text("\n".join(_fields(topic)))


_terms_of_text = lru_cache(maxsize=4096)(phrases.terms_of)


def _local_time(at: int) -> str:
    return datetime.fromtimestamp(at / 1000, UTC).astimezone().isoformat(timespec="milliseconds")
