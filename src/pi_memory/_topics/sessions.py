"""Where each session is among the topics, and its latest turns. This stays on this machine."""

import hashlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait

import msgspec
from msgspec.structs import replace

from pi_memory._topics.edits import heir_of
from pi_memory._topics.model import Status, Topic
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.state import State

TURNS_A_REVIEW = 3
MAX_UNREVIEWED = 12
"""Of turns that wait for a helper model that does not answer, only the latest so many are kept."""
_REVIEWED_KEPT = 2
_TRAIL = 8
_SESSIONS_KEPT = 2000


class Turn(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One prompt and its reply, masked and cut short, and what the plain rules made of them."""

    number: int
    at: int
    """When the prompt came, in milliseconds since the epoch."""
    prompt: str
    topic: str
    """The id of the topic that it is filed under; empty for none."""
    how: str
    """The rule that chose that topic."""
    pinned: bool = False
    """It is there because the user switched to that topic, so no model may move it."""
    answered_at: int = 0
    reply: str = ""
    files: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()
    """What the rules wrote to the topic from the reply, as `progress` is."""
    progress: str = ""
    status: Status = "in_progress"
    """The topic's status once the reply was kept."""
    reviewed: bool = False
    """The helper model has seen it, or never will."""

    @property
    def texts(self) -> tuple[str, ...]:
        """All the words that it holds, each text on one line."""
        held = (self.prompt, self.reply, self.progress, *self.decisions, *self.files)
        return tuple(" ".join(text.split()) for text in held)


class SessionTopics(msgspec.Struct, frozen=True, omit_defaults=True):
    """One session's place among the topics."""

    active: str = ""
    trail: tuple[str, ...] = ()
    """The session's topics, the latest first."""
    turn: int = 0
    """How many prompts it has had."""
    picked: str = ""
    """The topic that the user last switched to, which may be another project's."""
    run: int = 0
    """How many prompts the active topic has had since the session came to it."""
    sent: str = ""
    """The mark of the last card that the model was given."""
    known: str = ""
    """What that mark has become by this session's own turns, which the model has seen."""
    recalled: tuple[str, ...] = ()
    """The topics whose cards it was given as possibly related."""
    turns: tuple[Turn, ...] = ()
    turns_since_review: int = 0

    @property
    def unreviewed(self) -> list[Turn]:
        """The answered turns that the helper model has still to see."""
        return [turn for turn in self.turns if turn.answered_at and not turn.reviewed]

    def needs_review(self, *, ended: bool) -> bool:
        """Whether work waits for the helper model, and enough turns have passed or the session is over."""
        has_work = any(turn.topic for turn in self.unreviewed)
        return has_work and (ended or self.turns_since_review >= TURNS_A_REVIEW)

    def moved_to(self, topic_id: str) -> "SessionTopics":
        """The session with this topic as its active one."""
        if topic_id == self.active:
            return self
        trail = tuple(dict.fromkeys(filter(None, (topic_id, *self.trail))))[:_TRAIL]
        return replace(self, active=topic_id, trail=trail, run=0, sent="", known="")

    def with_turns(self, *changed: Turn) -> "SessionTopics":
        """The session with these turns added or replaced, and the oldest let go."""
        turns = sorted(
            {turn.number: turn for turn in (*self.turns, *changed)}.values(), key=lambda t: t.number
        )
        reviewed = [replace(turn, reply="", files=()) for turn in turns if turn.reviewed][-_REVIEWED_KEPT:]
        waiting = [turn for turn in turns if not turn.reviewed][-MAX_UNREVIEWED:]
        return replace(self, turns=tuple(sorted([*reviewed, *waiting], key=lambda turn: turn.number)))

    def among(self, topics: Mapping[str, Topic]) -> "SessionTopics":
        """The session with merged topics followed, and with deleted ones and their turns left out."""
        named = {*self.trail, *(turn.topic for turn in self.turns)} - {""}
        if all(id_ in topics for id_ in named):
            return self
        now = {id_: heir_of(topics, id_) for id_ in named}
        turns = (replace(t, topic=now.get(t.topic, "")) for t in self.turns if not t.topic or now[t.topic])
        return replace(
            self,
            active=now.get(self.active, ""),
            picked=now.get(self.picked, ""),
            trail=tuple(dict.fromkeys(filter(None, map(now.get, self.trail)))),
            turns=tuple(turns),
        )


class SessionRecords:
    """Every session's record. A change is seen at once and saved by a job, so no prompt waits for a disk."""

    def __init__(self, state: State, jobs: Jobs) -> None:
        self._saved = state.records("topic-sessions", SessionTopics, keep=_SESSIONS_KEPT)
        self._jobs = jobs
        self._lock = threading.Lock()
        self._unsaved: dict[str, SessionTopics] = {}
        self._last_save: list[Future[object]] = []

    def get(self, session: str) -> SessionTopics:
        """A session's record; an empty one for a new session."""
        return self._unsaved.get(key := _key(session)) or self._saved.get(key) or SessionTopics()

    def put(self, session: str, record: SessionTopics) -> None:
        """Replace a session's record."""
        with self._lock:
            self._unsaved[key := _key(session)] = record
            self._last_save = [self._jobs.run_in_order("Saving a session's topic", lambda: self._save(key))]

    def forget_turns(self, is_unwanted: Callable[[Turn], bool]) -> None:
        """Take turns out of every record, and save that at once."""
        with self._lock:
            for key, record in (self._saved.all() | self._unsaved).items():
                if len(kept := tuple(t for t in record.turns if not is_unwanted(t))) < len(record.turns):
                    self._saved.put(key, replace(record, turns=kept))
                    self._unsaved.pop(key, None)

    def wait_until_saved(self, seconds: float | None = None) -> None:
        """Return once every change so far is saved, or after so many seconds."""
        wait(self._last_save, seconds)

    def _save(self, key: str) -> None:
        if record := self._unsaved.get(key):
            self._saved.put(key, record)
            with self._lock:
                if self._unsaved.get(key) is record:
                    del self._unsaved[key]


def _key(session: str) -> str:
    """The first release named its files so, and those were moved into the database as they were."""
    return hashlib.sha256(session.encode(errors="replace")).hexdigest()[:24]
