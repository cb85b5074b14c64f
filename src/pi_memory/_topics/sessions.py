"""Where each session is among the topics. It is kept on disk, so that every process sees the same."""

import threading
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from pi_memory._topics.deferred import Deferred
from pi_memory._topics.gathered import file_name
from pi_memory._topics.model import Topic
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.state import State

_TRAIL = 8
_SESSIONS_KEPT = 2000


class Place(msgspec.Struct, frozen=True):
    active: str = ""
    trail: tuple[str, ...] = ()
    """The session's topics, the latest first."""
    turn: int = 0
    """Counts the session's prompts and switches."""
    run: int = 0
    """How many prompts in a row the active topic has had."""
    paused: bool = False
    """The last prompt was chatter."""
    picked: str = ""
    """The topic that the user last switched to, which may be another project's."""
    opened: bool = False
    """The last prompt opened the active topic."""
    asked: int = 0
    """A checksum of the last prompt."""
    sent: str = ""
    """The mark of the last card that the model was given."""
    known: str = ""
    """What that mark has become by this session's own turns, which the model has seen."""

    def at(self, id_: str | None, *, opened: bool = False) -> "Place":
        """The place after one more prompt, which belongs to this topic or to none."""
        after = replace(self, turn=self.turn + 1, paused=id_ is None, opened=opened)
        if id_ is None:
            return after
        if id_ == self.active:
            return replace(after, run=self.run + 1)
        trail = tuple(dict.fromkeys((id_, *self.trail)))[:_TRAIL]
        return replace(after, active=id_, trail=trail, run=1, sent="", known="")

    def among(self, topics: Mapping[str, Topic]) -> "Place":
        """With merged topics followed, and deleted ones left out."""
        if all(id_ in topics for id_ in self.trail):
            return self
        heirs = {id_: topic.id for topic in topics.values() for id_ in topic.merged_from}
        now = {id_: id_ if id_ in topics else heirs.get(id_, "") for id_ in self.trail}
        trail = tuple(dict.fromkeys(filter(None, now.values())))
        return replace(self, active=now.get(self.active, ""), trail=trail, picked=now.get(self.picked, ""))


class Places:
    """A new place is seen at once, and saved by the writer."""

    def __init__(self, state: State, writer: Deferred, jobs: Jobs) -> None:
        self._saved = state.records("topic-sessions", Place, keep=_SESSIONS_KEPT)
        self._writer, self._jobs = writer, jobs
        self._guard = threading.Lock()
        self._unsaved: dict[str, Place] = {}

    def get(self, session: str, topics: Mapping[str, Topic]) -> Place:
        place = self._unsaved.get(session) or self._saved.get(_key(session)) or Place()
        return place.among(topics)

    def put(self, session: str, place: Place) -> None:
        with self._guard:
            self._writer.do(lambda: self._save(session, place))
            self._unsaved[session] = place

    def _save(self, session: str, place: Place) -> None:
        with self._guard:
            if self._unsaved.get(session) is not place:
                return  # a later one has taken over
        with self._jobs.attempt("Saving a session's topic"):
            self._saved.put(_key(session), place)
            with self._guard:
                if self._unsaved[session] is place:
                    del self._unsaved[session]


def _key(session: str) -> str:
    return file_name(session).removesuffix(".json")
