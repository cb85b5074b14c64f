"""`Tracker`: follow each session through the ledger. It chooses at the prompt, and writes at the reply."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from pi_memory._entries.model import Actor, new_id
from pi_memory._errors import PiMemoryError, describe
from pi_memory._llm.helper import Helper
from pi_memory._recall.query import Query
from pi_memory._safety.secrets import mask
from pi_memory._topics import capture, card, choosing, corrections, edits, phrases, stints, verdict
from pi_memory._topics.capture import Captured
from pi_memory._topics.card import Card
from pi_memory._topics.choosing import Choice
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.matching import TopicIndex
from pi_memory._topics.model import Topic, now_ms
from pi_memory._topics.pending import Edit, PendingEdits
from pi_memory._topics.sessions import TURNS_A_REVIEW, SessionRecords, SessionTopics, Turn
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.log import topic_logger
from pi_memory._workspace.project import Project, scopes_of
from pi_memory._workspace.state import State

_SAVE_SECONDS = 0.5
"""So long a reply waits for a ledger that is locked; the saving then goes on behind it."""
_PROMPT_CHARS, _REPLY_CHARS, _PATH_CHARS, _FILES_KEPT, _RECALLED_KEPT = 700, 1200, 120, 8, 50
_LOG_WORDS = {"new": "NEW", "hot": "HOT-PATH", "continue": "CONTINUE", "greeting": "SKIP", "none": "NON-REQ"}
"""pi-topic-memory's words, for users who grep its log."""


class Tracker:
    """Gives each prompt its topic, keeps what replies say, and has the helper model correct both.

    It owns the sessions' records and the edits that wait to be saved. Any thread may call it.
    """

    def __init__(self, ledger: Ledger, log_file: Path, state: State, jobs: Jobs) -> None:
        self._ledger, self._log = ledger, topic_logger(log_file)
        self._pending = PendingEdits(ledger, jobs)
        self._sessions = SessionRecords(state, jobs)
        self._indexes: dict[tuple[str, ...], TopicIndex] = {}
        self._lock = threading.RLock()
        self._review_over = threading.Condition(self._lock)
        self._in_review: set[str] = set()

    def warm(self, project: Project | None) -> None:
        """Read a project's topics ahead of the first prompt."""
        if self._ledger.config().enabled:
            with self._lock:
                self._index(project)

    def try_prompt(self, session: str, project: Project | None, prompt: Query) -> Choice:
        """What `choose` would decide. It changes nothing, so a new topic is not opened."""
        if not (config := self._ledger.config()).enabled:
            return Choice(None, "off", 0.0)
        with self._lock:
            topics, index = self._pending.topics(), self._index(project)
            return choosing.choose(
                prompt, self._record(session), topics, index, project, config.match_threshold
            )

    def choose(self, session: str, project: Project | None, prompt: Query, session_name: str = "") -> Choice:
        """Decide a prompt's topic, opening one if need be, and move the session there."""
        with self._lock:
            if (choice := self.try_prompt(session, project, prompt)).how == "off":
                return choice
            record, now = self._record(session), now_ms()
            if choice.how == "new":
                topic = corrections.new_topic(
                    new_id(), prompt.gist, now, record.active, project, session_name
                )
                self._pending.add(Actor("tracker", session), "open", lambda topics: edits.add(topics, topic))
                choice = choice._replace(topic=topic)
            topic_id = choice.topic.id if choice.topic else ""
            if topic_id:
                record = record.moved_to(topic_id)
                record = replace(record, run=record.run + 1)
            turn = Turn(
                number=record.turn + 1,
                at=now,
                prompt=edits.both_ends(prompt.text, _PROMPT_CHARS),
                topic=topic_id,
                how=choice.how,
                pinned=bool(topic_id) and topic_id == record.picked and record.run <= TURNS_A_REVIEW,
            )
            recalled = (*record.recalled, choice.related.id) if choice.related else record.recalled
            record = replace(record.with_turns(turn), turn=turn.number, recalled=recalled[-_RECALLED_KEPT:])
            self._sessions.put(session, record)
        self._log.info(
            "%s: %s (%.2f)", _LOG_WORDS.get(choice.how, "EXISTING"), topic_id or "no topic", choice.score
        )
        return choice

    def settle(
        self,
        session: str,
        project: Project | None,
        prompt: str,
        reply: str,
        files: Sequence[str],
        now: int,
        *,
        review: bool,
    ) -> None:
        """Keep what a reply says with its prompt's topic.

        Only with `review` is the turn kept for the helper model. Prompts that came while the agent was still
        at work get no reply of their own, and are settled with this one.
        """
        if not self._ledger.config().enabled:
            return
        query, reply = Query(prompt, None), capture.readable(reply)
        said = capture.captured(reply)
        with self._lock:
            waiting = [turn for turn in self._record(session).turns if not turn.answered_at]
            if not waiting or waiting[-1].prompt != edits.both_ends(query.text, _PROMPT_CHARS):
                self.choose(session, project, query)  # its prompt reached no sidecar
            *earlier, last = (
                replace(turn, at=min(turn.at, now), answered_at=now, reviewed=not review)
                for turn in self._record(session).turns
                if not turn.answered_at
            )
            said = said if last.how != "unsure" else Captured()
            refused = self._take_refused_turn(session, last)
            edit = _settling(session, project, earlier, last, said, refused)
            self._edit_by_own_turns(session, "settle", edit)
            topic = self._pending.topics().get(last.topic)
            last = replace(
                last,
                reply=edits.both_ends(reply, _REPLY_CHARS),
                files=tuple(mask(path)[-_PATH_CHARS:] for path in list(dict.fromkeys(files))[:_FILES_KEPT]),
                decisions=said.decisions,
                progress=said.progress or "",
                status=topic.status if topic else "in_progress",
            )
            record = self._record(session).with_turns(*earlier, last)
            count = record.turns_since_review + 1 if review else 0
            self._sessions.put(session, replace(record, turns_since_review=count))
        if said.decisions and last.topic:
            self._log.info("decision-add topic=%s source=auto", last.topic)
        self._sessions.wait_until_saved(_SAVE_SECONDS)  # that job comes after the ledger's

    def request_review(self, session: str, *, ended: bool) -> bool:
        """Whether `review` is due. The topic log then says so, and later gives a VERDICT or an ERROR."""
        if due := self._sessions.get(session).needs_review(ended=ended):
            self._log.info("REVIEW: session=%s", session)
        return due

    def review(self, session: str, project: Project | None, helper: Helper | None, *, ended: bool) -> None:
        """Have the helper model correct the turns that it has not seen, and block while it thinks.

        A failure changes nothing, and is raised.
        """
        with self._lock:
            self._review_over.wait_for(lambda: session not in self._in_review)
            record, config = self._record(session), self._ledger.config()
            if not (helper and config.enabled and record.needs_review(ended=ended)):
                self._log.info("VERDICT: none is needed any more")
                return
            self._sessions.put(session, replace(record, turns_since_review=0))
            question = verdict.ask_about(record, self._pending.topics(), self._index(project), config)
            self._in_review.add(session)
        try:
            answer = verdict.read_answer(helper.ask(question.system, question.prompt), question)
            with self._lock:
                edit, record = corrections.plan(
                    session, project, self._record(session), self._pending.topics(), question, answer
                )
                self._sessions.put(session, record)
                self._edit_by_own_turns(session, "review", edit)
            self._log.info("VERDICT: %s", record.active or "no topic")
        except PiMemoryError as error:
            self._log.info("ERROR: %s", describe(error))
            raise
        finally:
            with self._lock:
                self._in_review.discard(session)
                self._review_over.notify_all()

    def active(self, session: str) -> Topic | None:
        """The topic that a session is on."""
        if not self._ledger.config().enabled:
            return None
        with self._lock:
            return self._pending.topics().get(self._record(session).active)

    def switch(self, session: str, topic_id: str) -> None:
        """Give the session's next prompt to this topic, as the user's own choice."""
        with self._lock:
            self._sessions.put(
                session, replace(self._record(session).moved_to(topic_id), picked=topic_id, run=0)
            )

    def context(self, session: str) -> str:
        """The active topic's words and its last prompt, for the recall of a terse prompt."""
        if not (topic := self.active(session)):
            return ""
        last = [turn.prompt for turn in self._record(session).turns if turn.topic == topic.id][-1:]
        return "\n".join(dict.fromkeys(filter(None, (topic.title, topic.source.first_seen, *last))))

    def take_card(self, session: str, choice: Choice, marks: Sequence[str]) -> Card | None:
        """The chosen topic's card if the model needs it, which then counts as sent, and any related one's.

        `marks` are those of the cards in the model's context, oldest first. The result has the chosen
        topic's mark, or none if it holds only the related card.
        """
        cards = [card.as_related(self.card(choice.related))._replace(mark="")] if choice.related else []
        if choice.topic and choice.gives_card:
            with self._lock:
                record, own, last = (
                    self._record(session),
                    self.card(choice.topic),
                    marks[-1] if marks else None,
                )
                if (last, own.mark) != (record.sent, record.known):
                    self._sessions.put(session, replace(record, sent=own.mark, known=own.mark))
                    cards += [own] if last != own.mark else []
        return Card("\n\n".join(each.text for each in cards), cards[-1].mark) if cards else None

    def peek_card(self, choice: Choice, marks: Sequence[str]) -> Card | None:
        """Like `take_card`, for a session of which nothing is kept. It goes by `marks` alone."""
        if choice.topic and choice.gives_card:
            found = self.card(choice.topic)
        elif choice.related:
            found = card.as_related(self.card(choice.related))
        else:
            return None
        return None if found.mark in marks else found

    def log_injected(self, session: str, topic: Topic) -> None:
        """Note in the topic log that a card reached the model."""
        mode = self._ledger.config().inject_display
        self._log.info("inject session=%s topic=%s mode=%s outcome=injected", session, topic.id, mode)

    def forget_turns(self, is_unwanted: Callable[[Turn], bool]) -> None:
        """Take turns out of every session's record. For a purge."""
        with self._lock:
            self._sessions.forget_turns(is_unwanted)

    def flush(self) -> None:
        """Wait until the ledger's file holds every change."""
        self._pending.wait_until_saved()
        self._sessions.wait_until_saved()

    def _record(self, session: str) -> SessionTopics:
        return self._sessions.get(session).among(self._pending.topics())

    def _take_refused_turn(self, session: str, turn: Turn) -> Turn | None:
        """The turn before this one, if the user objects to its reply. Its record loses the notes taken."""
        record = self._record(session)
        before = next((each for each in reversed(record.turns) if each.answered_at and each.topic), None)
        if not (before and before.topic == turn.topic and phrases.objects(turn.prompt)):
            return None
        self._sessions.put(session, record.with_turns(replace(before, decisions=(), progress="")))
        return before

    def _index(self, project: Project | None) -> TopicIndex:
        index = self._indexes.setdefault(scopes_of(project), TopicIndex())
        index.follow(self._pending.topics(), project)
        return index

    def _edit_by_own_turns(self, session: str, why: str, edit: Edit) -> None:
        """Make an edit that comes of the session's own turns, and so does not make its card stale."""
        before = self._sessions.get(session)
        was_current = before.known and before.known == self._mark(before.active)
        self._pending.add(Actor("tracker", session), why, edit)
        if was_current and (mark := self._mark(before.active)) != before.known:
            self._sessions.put(session, replace(self._record(session), known=mark))

    def card(self, topic: Topic) -> Card:
        """A topic's card as of now."""
        return card.render(topic, self._pending.topics(), now_ms())

    def _mark(self, topic_id: str) -> str:
        topic = self._pending.topics().get(topic_id)
        return self.card(topic).mark if topic else ""


def _settling(
    session: str,
    project: Project | None,
    earlier: Sequence[Turn],
    last: Turn,
    said: Captured,
    refused: Turn | None,
) -> Edit:
    """The one edit of a reply: file its turns, and write what it says to the last one's topic."""

    def edit(topics: dict[str, Topic]) -> None:
        for turn in (*earlier, last):
            if topic := topics.get(edits.heir_of(topics, turn.topic)):
                topic = stints.with_turn(topic, session, turn.number, turn.at, turn.answered_at)
                if topic.is_unplaced and project:
                    topic = replace(topic, project=str(project.root), project_id=project.id)
                if turn is last:
                    topic = _with_reply(_without_reply(topic, refused) if refused else topic, last, said)
                topics[topic.id] = replace(topic, last_updated=turn.answered_at)

    return edit


def _without_reply(topic: Topic, turn: Turn) -> Topic:
    """The topic less what the rules took from a reply that the user refused, and open again if it closed."""
    topic = corrections.without_guesses(topic, [turn])
    if topic.status == turn.status == "done":
        outcome = "" if topic.outcome == topic.progress else topic.outcome
        topic = replace(topic, status="in_progress", outcome=outcome)
    return replace(topic, progress="") if topic.progress == turn.progress else topic


def _with_reply(topic: Topic, turn: Turn, said: Captured) -> Topic:
    for decision in said.decisions:
        topic = edits.decided(topic, decision, turn.answered_at, by="reply")
    if said.progress is not None:
        topic = replace(topic, progress=said.progress)
    if topic.is_open and (said.finished or (turn.how == "closing" and not said.unfinished)):
        return replace(topic, status="done", outcome=topic.outcome or topic.progress)
    return replace(topic, status="in_progress") if said.unfinished and topic.status == "done" else topic
