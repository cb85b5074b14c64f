"""`Session`: the events in the life of one conversation. `Session.prompt` tells the main story."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec

from pi_memory._actions import auto_sync, caps, check, setup, team, transcripts
from pi_memory._actions.hand_edits import look_for_hand_edits, take_hand_edit_notices
from pi_memory._actions.recall import FULL, recall_problems, select_for_message
from pi_memory._actions.switch import why_off
from pi_memory._actions.why import Stopwatch
from pi_memory._errors import PiMemoryError, describe
from pi_memory._hosts.hooked import HookedHost
from pi_memory._learning import intake, intent, news, sessions
from pi_memory._llm.helper import Helper
from pi_memory._llm.spend import LimitReached
from pi_memory._recall import render
from pi_memory._recall.cap import Cap
from pi_memory._services import Caller, Services
from pi_memory._session import acting, trace
from pi_memory._session.context import (
    Corrections,
    Marks,
    ModelContext,
    find_corrections,
)
from pi_memory._session.disputes import DisputeNotes, cap_with_disputes, dispute_notes
from pi_memory._session.message import compose
from pi_memory._session.trace import timed

if TYPE_CHECKING:  # the index imports NumPy, which the cap of a cold start must not wait for
    from pi_memory._recall.index import Hit, Query, Ranking
    from pi_memory._topics.card import Card
    from pi_memory._topics.choosing import Choice

_RESERVE_SECONDS = 0.05
"""Kept back from a turn's deadline for all that follows the wait for the prompt's vector."""


class Injection(msgspec.Struct, kw_only=True):
    """What a model is given before a prompt or after a tool call, and what its host needs to know of that."""

    message: str = ""
    marks: Marks = msgspec.field(default_factory=Marks)
    topic: str | None = None
    cap: Cap | None = None
    """A new cap for the session, if its own must be replaced."""
    show: str = ""
    """The topic's card, for a user who asked to see what goes in."""
    timing: dict[str, Any] | None = None
    """Only with PI_MEMORY_DEBUG."""


@dataclass
class Session:
    """One conversation, as one of its events describes it. It is made anew for each event.

    What must outlast an event lives in `Services`, or with the host.
    """

    services: Services
    caller: Caller
    file: str = ""
    """The host's transcript. Empty for a session that writes none."""
    cwd: str = ""
    name: str = ""
    commands: Collection[str] = ()
    """The slash commands that the host knows."""
    notices: list[str] = field(default_factory=list)
    """What this event found that the user should be warned of."""
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    fits: Callable[[str], bool] = lambda _: True
    """Whether the host lets a message of this size through."""

    @cached_property
    def is_off(self) -> bool:
        """Whether memory is off here. Every event then gives nothing and keeps nothing."""
        return bool(why_off(self.services, self.caller))

    @property
    def _keeps_topics(self) -> bool:
        return not (self.is_off or self.caller.subagent or self.caller.ephemeral)

    def start(self, *, user_is_watching: bool) -> str:
        """The session has begun. Warm up, and return what was learned since the user was last told."""
        services, caller = self.services, self.caller
        if self.is_off:
            return ""
        if not caller.ephemeral:
            services.jobs.run_in_order("Preparing the memory folder", self._prepare)
        self.notices += caller.host.conflicts(caller.settings)
        if caller.subagent:
            return ""
        self._ask_for_sync(auto_sync.at_session_start)
        self.notices += [failure.sentence for failure in services.jobs.take_untold_failures()]
        self.notices += team.trust_offer(services, caller)
        services.index.warm(caller.scopes)
        services.jobs.run_in_order("Reading the topics", self._warm_topics)
        self._check_against_repository()
        if not user_is_watching:
            return ""
        in_pi = not isinstance(caller.host, HookedHost)
        told = news.take_news(services, caller.scopes, in_pi=in_pi)
        return told or (setup.take_path_hint(services) if in_pi else "")

    def cap(self) -> Cap:
        """The digest of entries that the session starts with."""
        return Cap() if self.is_off else cap_with_disputes(self.services, self.caller)

    def prompt(self, text: str, context: ModelContext, deadline: float) -> Injection:
        """Preflight: decide what the model gets before this prompt, by `deadline` on `time.monotonic`."""
        if self.is_off or self.caller.subagent:
            return Injection()
        prompt = self.caller.host.user_words(text, self.commands)
        search_by = deadline - _RESERVE_SECONDS

        # Other processes start on these two at once, and work while this one reads the files.
        query = self.services.index.ask(prompt)
        rewrite = intent.start_rewrite(self.services, self.caller, prompt)
        rewrite_was_cached = bool(rewrite and rewrite.done())

        with self.services.store.cached_reads():
            corrections = self._check_context(context)
            earlier_work = self._work_in_hand(query)
            choice, card = self._follow_topic(query, context, deadline)
            ranking = self._recall(query, earlier_work, search_by)
            if rewrite:
                ranking = self._recall_by_rewrite(rewrite, query, ranking, search_by)
            recalled, left_out = select_for_message(ranking.hits, corrections.in_context)
            in_context = corrections.in_context | {hit.entry.id for hit in recalled}
            disputes = dispute_notes(self.services, self.caller, in_context, context.disputes())
            injection = self._compose(corrections, recalled, disputes, choice, card)
            left_out += [
                replace(hit, reason=FULL) for hit in recalled if hit.entry.id not in injection.marks.seen
            ]
            recalled = [hit for hit in recalled if hit.entry.id in injection.marks.seen]

        self.services.turns.begin(self.caller.session, query, len(recalled))
        trace.record_prompt(
            self, prompt, choice, ranking, recalled, left_out, bool(card and card.mark), corrections.removed
        )
        self._ask_for_sync(auto_sync.at_prompt)
        self._check_against_repository()
        injection.timing = trace.timing(self, ranking, recalled, bool(rewrite), rewrite_was_cached)
        return injection

    def tool_used(
        self, paths: Sequence[str], command: str, error: str, context: ModelContext, deadline: float
    ) -> Injection:
        """A tool call has touched these paths or run this command. `error` is its output, if it failed.

        Returns what goes at the end of its result.
        """
        if self.is_off:
            return Injection()
        services, caller = self.services, self.caller
        action = acting.action_of(caller, self.cwd, paths, command)
        with services.store.cached_reads():
            hits = acting.recall_for_tool(
                services, caller, action, error, context.digests(), deadline - _RESERVE_SECONDS
            )
            disputes = dispute_notes(services, caller, {hit.entry.id for hit in hits}, {})
        trace.record_tool_call(services, caller, hits)
        marked = services.store.stale.marker()
        explaining = [marked(hit.entry) for hit in hits if hit.reason == acting.FOR_A_FAILURE]
        fitting = [marked(hit.entry) for hit in hits if hit.reason != acting.FOR_A_FAILURE]
        listings = {"May explain this failure:": explaining, "Recalled for this file or command:": fitting}
        message, seen = compose(listings, [disputes.text], self.fits)
        marks = Marks(seen, disputes=disputes.marks if disputes.text in message else {})
        return Injection(message=message, marks=marks)

    def reply(self, prompt: str, reply: str, files: Sequence[str] = ()) -> None:
        """The agent has answered, having touched these files. Queue the session, and update its topic."""
        services, caller = self.services, self.caller
        self._queue_for_learning("settled")
        if not self._keeps_topics:
            return
        prompt, now = caller.host.user_words(prompt, self.commands), time.time_ns() // 1_000_000
        try:
            if prompt:
                has_helper = self._topic_helper() is not None
                services.topics.settle(
                    caller.session, caller.project, prompt, reply, files, now, review=has_helper
                )
                self._review_topics(ended=False)
        finally:  # these are queued last, as `settle` waits for the jobs ahead of its own
            services.jobs.run_in_order("Preparing the memory folder", self._keep_project_current)
            self._check_against_repository()
            self._index_for_search(prompt, reply, now)
            self._ask_for_sync(auto_sync.after_turn)

    def compacted(self, compaction_id: str, export: str) -> None:
        """The host has compacted the conversation. Save the summary's Memory Export, in the background."""

        def learn() -> None:
            intake.learn_from_compaction(self.services, self.caller, compaction_id, export)
            caps.save_caps(self.services, self.caller, everywhere=True)
            auto_sync.after_changes(self.services, self.caller)

        if not (self.is_off or self.caller.ephemeral):
            self.services.jobs.run_in_order("Learning from a compaction", learn, self.caller.scope)

    def end(self, reason: str) -> None:
        """The session is over, for the host's `reason`: "quit", "reload" and so on."""
        self._queue_for_learning(reason)
        if not (self.caller.subagent or self.caller.ephemeral):
            self._ask_for_sync(auto_sync.at_session_end)
        if reason != "reload" and self._keeps_topics:
            with self._going_on_without_topics():
                self._review_topics(ended=True)

    def status_line(self) -> str:
        """What the host's status line shows of memory."""
        if self.is_off:
            return "memory off"
        parts = []
        with suppress(PiMemoryError, OSError):  # `prompt` reports a ledger that cannot be read
            if not self.caller.subagent and (topic := self.services.topics.active(self.caller.session)):
                parts.append(f"topic: {render.brief(topic.title, 48)}")
        if recalled := self.services.turns.current(self.caller.session).recalled:
            parts.append(f"{recalled} recalled")
        return " · ".join(parts)

    # The steps of `prompt`, in order.

    @timed("context")
    def _check_context(self, context: ModelContext) -> Corrections:
        look_for_hand_edits(self.services, self.caller.scopes)
        self.notices += take_hand_edit_notices(self.services, self.caller)
        self.notices += recall_problems(self.services, self.caller)
        return find_corrections(self.services, self.caller, context)

    def _work_in_hand(self, query: "Query") -> str:
        """A prompt as terse as "why is it slow?" is read together with the words of the session's topic."""
        with self._going_on_without_topics():
            return self.services.topics.context(self.caller.session) if query.terse else ""
        return ""

    @timed("topic")
    def _follow_topic(
        self, query: "Query", context: ModelContext, deadline: float
    ) -> tuple["Choice", "Card | None"]:
        """The prompt's topic, and the cards that the model lacks."""
        from pi_memory._topics.choosing import Choice

        session, project = self.caller.session, self.caller.project
        cards_in_context = [marks.card for marks in context.marks if marks.card]
        with self._going_on_without_topics():
            topics = self.services.topics
            if self.caller.ephemeral or not query.text:
                choice = topics.try_prompt(session, project, query)
                return choice, topics.peek_card(choice, cards_in_context)
            choice = topics.choose(session, project, query, self.name)
            card = topics.take_card(session, choice, cards_in_context)
            if choice.topic and card and card.mark and time.monotonic() < deadline:  # else the turn went on
                topics.log_injected(session, choice.topic)
            return choice, card
        return Choice(None, "none"), None

    @timed("recall")
    def _recall(self, query: "Query", earlier_work: str, deadline: float) -> "Ranking":
        """The best entries. This step comes late, since it has to wait for the prompt's vector."""
        scopes, settings = self.caller.scopes, self.caller.settings
        return self.services.index.rank(query, scopes, settings, deadline=deadline, context=earlier_work)

    @timed("intent")
    def _recall_by_rewrite(
        self, rewrite: Future[str], query: "Query", plain: "Ranking", deadline: float
    ) -> "Ranking":
        """Add the hits of the helper model's query, if that comes within half of the time left."""
        wait([rewrite], (deadline - time.monotonic()) / 2)
        if not rewrite.done() or rewrite.result() in ("", query.text):
            return plain
        index, caller = self.services.index, self.caller
        other = index.rank(index.ask(rewrite.result()), caller.scopes, caller.settings, deadline=deadline)
        return plain.merged_with(other, caller.settings.top_k)

    @timed("rendering")
    def _compose(
        self,
        corrections: Corrections,
        recalled: list["Hit"],
        disputes: DisputeNotes,
        choice: "Choice",
        card: "Card | None",
    ) -> Injection:
        """The one message for the model, and the marks by which its host remembers it."""
        entries = self.services.store.stale.marked(hit.entry for hit in recalled)
        card_text = render.quoted(card.text) if card else ""
        outdated = [entry for entry in corrections.changed if entry.stale]
        reworded = [entry for entry in corrections.changed if not entry.stale]
        listings = {
            "Changed since you saw them; the earlier wording no longer holds:": reworded,
            "As they stand now; the repository may have moved on:": outdated,
            "Also in memory:": corrections.added,
            "Recalled for the next message:": entries,
        }
        message, seen = compose(listings, [disputes.text, card_text], self.fits, corrections.removed)
        marks = Marks(
            seen,
            card.mark if card and card_text in message else "",
            corrections.completes_cap and all(entry.id in seen for entry in corrections.added),
            disputes.marks if disputes.text in message else {},
        )
        return Injection(
            message=message,
            marks=marks,
            topic=choice.topic.id if choice.topic else None,
            cap=corrections.new_cap,
            show=card_text if card and self.services.ledger.config().inject_display == "debug" else "",
        )

    @contextmanager
    def _going_on_without_topics(self) -> Iterator[None]:
        """Turn an error into a notice: recall does not need the ledger."""
        try:
            yield
        except Exception as error:
            self.notices.append(describe(error))
            if not isinstance(error, PiMemoryError):
                self.services.log.exception("Choosing a topic failed")

    # The background work of the other events.

    def _prepare(self) -> None:
        setup.init(self.services, self.caller, project_file=False)
        look_for_hand_edits(self.services)
        sessions.note_active(self.services, self.caller, self.file)
        sessions.retry_those_waiting_for_key(self.services, self.caller)

    def _check_against_repository(self) -> None:
        if not self.caller.ephemeral:
            check.check_in_background(self.services, self.caller)

    def _warm_topics(self) -> None:
        with suppress(PiMemoryError):  # `prompt` reports a ledger that cannot be read
            self.services.topics.warm(self.caller.project)

    def _keep_project_current(self) -> None:
        if self.caller.project:
            self.services.projects.register(self.caller.project)
        caps.save_caps(self.services, self.caller)

    def _queue_for_learning(self, reason: str) -> None:
        """A session that has written no file has nothing to learn from."""
        if self.file and os.path.exists(self.file) and not (self.is_off or self.caller.ephemeral):
            with self.services.jobs.attempt("Queueing a session for learning"):
                sessions.note_active(self.services, self.caller, self.file)
                sessions.enqueue(self.services, self.caller, self.file, self.cwd, reason)

    def _ask_for_sync(self, event: Callable[[Services, Caller], None]) -> None:
        if self.caller.settings.auto_sync:
            self.services.jobs.run_in_order("Asking for a sync", partial(event, self.services, self.caller))

    def _index_for_search(self, prompt: str, reply: str, now: int) -> None:
        """Index the turn of a client that keeps no session file. Files are found through the queue."""
        if not self.file:
            work = partial(transcripts.index_turn, self.services, self.caller, prompt, reply, now)
            self.services.jobs.run_in_order(transcripts.JOB, work)

    def _topic_helper(self) -> Helper | None:
        """This session's own helper model, with the ledger's settings for it."""
        config, caller = self.services.ledger.config(), self.caller
        fallback = caller.model if config.fallback_model is None else config.fallback_model
        return self.services.helper(
            caller, model=config.model or "", fallback=fallback, thinking=config.thinking or ""
        )

    def _review_topics(self, *, ended: bool) -> None:
        def review() -> None:
            with suppress(LimitReached):  # `status` says so
                self.services.topics.review(
                    self.caller.session, self.caller.project, self._topic_helper(), ended=ended
                )
            self._ask_for_sync(auto_sync.at_session_end if ended else auto_sync.after_turn)

        if self.services.topics.request_review(self.caller.session, ended=ended):
            self.services.jobs.run_concurrently("Reviewing a topic", review, self.caller.scope)
