"""What the tracker's verdicts do to the ledger, to what topics gather, and to a session's place."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pi_memory._embedding.base import Embedder
from pi_memory._entries.model import Actor, new_id
from pi_memory._safety.secrets import mask
from pi_memory._topics import capture, card, edits, tracker
from pi_memory._topics.capture import Captured
from pi_memory._topics.catalogues import Catalogues
from pi_memory._topics.deferred import Deferred
from pi_memory._topics.gathered import Exchange, Gathered
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.model import HOME, Source, Topic, now_ms
from pi_memory._topics.pending import Edit, Pending
from pi_memory._topics.sessions import Place, Places
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.log import topic_logger
from pi_memory._workspace.project import Project
from pi_memory._workspace.state import State

WHO = "tracker"


@dataclass(frozen=True)
class Turn:
    """One prompt of a session."""

    session: str
    session_name: str
    project: Project | None
    prompt: str
    """Its masked gist."""
    before: Place
    """Where the session was when it came."""


class TopicWriter:
    """Applies the tracker's decisions to the ledger. Hold `guard` while calling it."""

    def __init__(self, ledger: Ledger, embedder: Embedder, log_file: Path, state: State, jobs: Jobs) -> None:
        self.guard = threading.RLock()
        self.ledger = ledger
        # Two threads, since only the ledger's may have to wait for a lock.
        self._ledger_writer, self._local_writer = Deferred("topics-ledger"), Deferred("topics-local")
        self.pending = Pending(ledger, self._ledger_writer, self.log, jobs)
        self.places = Places(state, self._local_writer, jobs)
        self.gathered = Gathered(ledger.folder)
        self.catalogues = Catalogues(self.gathered, embedder, tracker.fitted(), self.guard)
        self._logger = topic_logger(log_file)

    def topics(self) -> Mapping[str, Topic]:
        return self.pending.topics()

    def place(self, session: str) -> Place:
        return self.places.get(session, self.topics())

    def log(self, message: str) -> None:
        with suppress(RuntimeError):  # a helper model may answer after `close`
            self._local_writer.do(lambda: self._logger.info("%s", message))

    def flush(self, timeout: float | None = None) -> None:
        """Wait until the files hold every change. Do not hold `guard`."""
        self._ledger_writer.flush(timeout)
        self._local_writer.flush(timeout)

    def read_back(self) -> None:
        """Read the ledger once more after writing it, so that the next prompt need not."""
        self._local_writer.do(self.topics)

    def close(self) -> None:
        self.catalogues.close()
        self._ledger_writer.close()
        self._local_writer.close()

    def open(self, turn: Turn) -> Topic:
        now, project = now_ms(), turn.project
        topic = Topic(
            id=new_id(),
            title=capture.title(turn.prompt),
            derived_from=turn.before.active,
            created=now,
            last_updated=now,
            project=str(project.root) if project else HOME,
            project_id=project.id if project else "",
            source=Source(
                first_seen=edits.cut(turn.prompt, edits.NOTE_CHARS),
                first_session=edits.cut(mask(turn.session_name[: edits.NOTE_CHARS]), edits.TITLE_CHARS),
            ),
        )

        def add(topics: dict[str, Topic]) -> None:
            parent_stays = not topic.derived_from or topic.derived_from in topics
            topics.setdefault(topic.id, topic if parent_stays else replace(topic, derived_from=""))

        self.pending.edit(Actor(WHO, turn.session), "open", add)
        self.log(f"NEW: {topic.id}")
        return topic

    def move(self, turn: Turn, id_: str | None, *, opened: bool = False) -> None:
        """Correct the session's place, unless it has gone on since."""
        if (now := self.place(turn.session)).turn == turn.before.turn + 1:
            new = turn.before.at(id_, opened=opened)
            same = new.active == now.active
            self.places.put(turn.session, replace(new, sent=now.sent, known=now.known) if same else new)

    def withdraw(self, turn: Turn, topic: Topic) -> None:
        """Remove a topic that should not have been opened."""

        def remove(topics: dict[str, Topic]) -> None:
            if topic.id in topics:
                edits.remove(topics, topic.id)

        self.edit(turn.session, "withdraw", remove)
        self.gathered.drop([topic])

    def record(self, turn: Turn, id_: str, exchange: Exchange, said: Captured, *, sure: bool) -> None:
        """Keep an exchange with its topic. A guess changes no status."""
        now, project = now_ms(), turn.project

        def recorded(topic: Topic) -> Topic:
            topic = replace(topic, last_updated=now, progress=said.progress or topic.progress)
            if said.decision:
                topic = edits.decided(topic, said.decision, now)
            if sure and topic.is_unplaced and project:
                topic = replace(topic, project=str(project.root), project_id=project.id)
            if sure and said.finished and topic.is_open:
                return replace(topic, status="done", outcome=topic.outcome or said.decision or topic.progress)
            reopened = sure and said.unfinished and topic.status == "done"
            return replace(topic, status="in_progress") if reopened else topic

        self.catalogues.change(id_, lambda old: [*old, exchange])
        self.update(turn.session, "settle", id_, recorded)
        if said.decision:
            self.log(f"decision-add topic={id_} source=auto")

    def update(self, session: str, why: str, id_: str, change: Callable[[Topic], Topic]) -> None:
        def edit(topics: dict[str, Topic]) -> None:
            if id_ in topics:
                topics[id_] = change(topics[id_])

        self.edit(session, why, edit)

    def edit(self, session: str, why: str, edit: Edit) -> None:
        """A change that comes of the session's own turns, and so does not make its card stale."""
        place = self.place(session)
        current = place.known and place.known == self._mark(place.active)
        self.pending.edit(Actor(WHO, session), why, edit)
        if current and (mark := self._mark(place.active)) != place.known:
            self.places.put(session, replace(place, known=mark))

    def _mark(self, id_: str) -> str:
        topics = self.topics()
        return card.render(topics[id_], topics, 0).mark if id_ in topics else ""
