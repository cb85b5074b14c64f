"""`Topics`: follow each session through the ledger, prompt by prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

from msgspec.structs import replace

from pi_memory._embedding.base import Embedder, Vector
from pi_memory._errors import PiMemoryError, describe
from pi_memory._llm.helper import Helper
from pi_memory._recall.query import Query
from pi_memory._topics import capture, card, choosing, profiles, slow, tracker
from pi_memory._topics.card import Card
from pi_memory._topics.choosing import Choice
from pi_memory._topics.gathered import Exchange
from pi_memory._topics.keeper import TopicWriter, Turn
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.model import Topic, now_ms
from pi_memory._topics.profiles import Catalogue, Features
from pi_memory._topics.sessions import Place
from pi_memory._topics.signals import MOVES
from pi_memory._topics.slow import VerdictJob
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.project import Project
from pi_memory._workspace.state import State

__all__ = ["Choice", "Topics"]

_UNSETTLED = 256
"""So many prompts are remembered while they wait for their replies."""
_CANDIDATES = 6
_SAVE_SECONDS = 0.5
"""So long a turn's end waits for a ledger that is locked; the saving then goes on behind it."""
_LOG_WORDS = {"hot": "HOT-PATH", "continue": "CONTINUE", "greeting": "SKIP", "none": "NON-REQ"}


@dataclass(frozen=True)
class _Asked:
    turn: Turn
    choice: Choice
    vector: Vector | None


class Topics:
    """The tracker: chooses each prompt's topic, and keeps what each reply decided."""

    def __init__(self, ledger: Ledger, embedder: Embedder, log_file: Path, state: State, jobs: Jobs) -> None:
        self._ledger = ledger
        self._keeper = TopicWriter(ledger, embedder, log_file, state, jobs)
        self._weights = tracker.fitted()
        self._asked: dict[tuple[str, str], _Asked] = {}

    def warm(self, project: Project | None, session: str = "") -> None:
        """Read a project's topics ahead of the next prompt."""
        if self._ledger.config().enabled:
            with self._keeper.guard:
                self._catalogue(project, self._keeper.place(session))

    def choose(
        self,
        session: str,
        project: Project | None,
        prompt: str,
        vector: Vector | None,
        session_name: str = "",
        *,
        trial: bool = False,
    ) -> Choice:
        """Decide a prompt's topic at once. A trial changes nothing, and so opens no topic."""
        keeper, config = self._keeper, self._ledger.config()
        if not config.enabled:
            return Choice(None, "off", 0.0, True)
        text = Query(prompt, None).gist
        vector = vector if keeper.catalogues.understands_vectors else None
        with keeper.guard:
            place = keeper.place(session)
            catalogue = self._catalogue(project, place)
            if place.active not in catalogue.profiles:
                place = replace(place, active="")
            reading = profiles.read(text, vector, self._weights.mean)
            choice = choosing.choose(
                self._weights, catalogue, place, project, reading, config.match_threshold
            )
            if trial:
                return choice
            turn = Turn(session, session_name, project, text, place)
            if choice.how == "new":
                choice = choice._replace(topic=keeper.open(turn))
            else:
                found = f"{choice.topic.id} ({choice.score:.2f})" if choice.topic else "no topic"
                keeper.log(f"{_LOG_WORDS.get(choice.how, 'EXISTING')}: {found}")
            after = place.at(_id(choice), opened=choice.how == "new")
            keeper.places.put(session, replace(after, asked=crc32(text.encode())))
            self._asked[session, text] = _Asked(turn, choice, vector)
            if len(self._asked) > _UNSETTLED:
                del self._asked[next(iter(self._asked))]
        return choice

    def settle(self, session: str, project: Project | None, prompt: str, reply: str) -> VerdictJob | None:
        """Keep what the reply decided, on disk. The reply may show that the prompt belonged elsewhere."""
        job = self._settle(session, project, prompt, reply)
        self._keeper.flush(_SAVE_SECONDS)
        self.warm(project, session)
        self._keeper.read_back()
        return job

    def refine(self, job: VerdictJob, helper: Helper) -> None:
        """Have the helper model review a turn, and block while it thinks. A failure changes nothing."""
        try:
            slow.run(self._keeper, helper, job)
        except (PiMemoryError, OSError) as error:
            self._keeper.log(f"ERROR: {describe(error)}")
            raise
        finally:
            self.flush()

    def active(self, session: str) -> Topic | None:
        if not self._ledger.config().enabled:
            return None
        topics = self._keeper.topics()
        return topics.get(self._keeper.places.get(session, topics).active)

    def switch(self, session: str, topic_id: str | None) -> None:
        """Give the session's next prompt to this topic; with None, leave the session without one."""
        with self._keeper.guard:
            place = self._keeper.place(session).at(topic_id)
            new = replace(place, active=topic_id or "", picked=topic_id or "", run=0, paused=False)
            self._keeper.places.put(session, new)
        self._keeper.flush(_SAVE_SECONDS)

    def context(self, session: str) -> str:
        """The active topic's words, for the recall of a terse prompt."""
        if not (topic := self.active(session)):
            return ""
        last = [exchange.prompt for exchange in self._keeper.gathered.of(topic)[-1:]]
        return "\n".join(dict.fromkeys(filter(None, (topic.title, topic.source.first_seen, *last))))

    def card(self, topic: Topic) -> Card:
        return card.render(topic, self._keeper.topics(), now_ms())

    def take_card(self, session: str, topic: Topic, marks: Sequence[str]) -> Card | None:
        """The topic's card if the model needs it, which then counts as sent.

        `marks` are those of the cards in the model's context, oldest first.
        """
        with self._keeper.guard:
            topics = self._keeper.topics()
            place = self._keeper.places.get(session, topics)
            if place.opened and place.active == topic.id:
                return None
            mark, last = card.render(topic, topics, 0).mark, marks[-1] if marks else None
            if (last, mark) == (place.sent, place.known):
                return None
            self._keeper.places.put(session, replace(place, sent=mark, known=mark))
        return self.card(topic) if last != mark else None

    def log_injected(self, session: str, topic: Topic) -> None:
        mode = self._ledger.config().inject_display
        self._keeper.log(f"inject session={session} topic={topic.id} mode={mode} outcome=injected")

    def flush(self) -> None:
        """Wait until the files hold every change."""
        self._keeper.flush()

    def close(self) -> None:
        self._keeper.close()

    def _catalogue(self, project: Project | None, place: Place) -> Catalogue:
        return self._keeper.catalogues.of(project, self._keeper.topics(), place.trail, place.picked)

    def _settle(self, session: str, project: Project | None, prompt: str, reply: str) -> VerdictJob | None:
        keeper, config = self._keeper, self._ledger.config()
        if not config.enabled:
            return None
        text = Query(prompt, None).gist
        with keeper.guard:
            asked = self._asked.pop((session, text), None) or self._unasked(session, project, text)
        if not asked or (not asked.choice.topic and asked.choice.how not in MOVES):
            return None
        reply = capture.readable(reply)
        said = capture.captured(text, reply)
        vectors = keeper.catalogues.vectors(
            profiles.joined(text, said.gist), *([text] if asked.vector is None else [])
        )
        answer, question = vectors[0], vectors[-1] if asked.vector is None else asked.vector
        packed = b"" if question is None or answer is None else profiles.packed([question, answer])
        exchange, mean = Exchange(text, said.gist, packed), self._weights.mean
        readings = profiles.read(text, question, mean), profiles.read(said.gist, answer, mean)
        with keeper.guard:
            choice, candidates = self._reconsider(asked, *readings)
            topic = choice.topic and keeper.topics().get(choice.topic.id)
            if topic:
                keeper.record(asked.turn, topic.id, exchange, said, sure=choice.sure)
        opened = choice.how == "new"
        review = opened or not (choice.sure and asked.choice.sure)
        distill = bool(config.llm_distill and topic and said.decision)
        if not (review or distill) or (choice.topic and not topic):
            return None
        return VerdictJob(
            asked.turn, slow.shown(reply), exchange, said, topic, opened, candidates, review, distill
        )

    def _unasked(self, session: str, project: Project | None, text: str) -> _Asked | None:
        """A reply whose prompt went to a sidecar that has ended since, or reached none."""
        place = self._keeper.place(session)
        if place.asked != crc32(text.encode()):
            self.choose(session, project, text, None)
            return self._asked.pop((session, text), None)
        topic = None if place.paused else self._keeper.topics().get(place.active)
        return _Asked(Turn(session, "", project, text, place), Choice(topic, "continue", 1, True), None)

    def _reconsider(
        self, asked: _Asked, prompt: Features, reply: Features
    ) -> tuple[Choice, tuple[Topic, ...]]:
        """The choice once the reply is known, and the topics that came close."""
        keeper, turn, first = self._keeper, asked.turn, asked.choice
        if first.how not in MOVES:
            return first, ()
        opened = first.topic if first.how == "new" else None
        catalogue = self._catalogue(turn.project, turn.before)
        with catalogue.without(opened.id if opened else ""):
            guesses = tracker.weigh(
                self._weights, catalogue, turn.before, prompt, reply if reply.terms else None
            )
        candidates = tuple(g.option.profile.topic for g in guesses if g.option.profile)[:_CANDIDATES]
        second = choosing.choice_of(guesses[0])
        if second.how == first.how and (opened or _id(second) == _id(first)):
            return first._replace(sure=first.sure or second.sure), candidates
        gone_on = keeper.place(turn.session).turn != turn.before.turn + 1
        touched = opened and keeper.topics().get(opened.id) != opened
        if gone_on or touched or len(reply.terms) < 2:
            return first, candidates
        if opened:
            keeper.withdraw(turn, opened)
        if second.how == "new":
            second = second._replace(topic=keeper.open(turn))
        keeper.move(turn, _id(second), opened=second.how == "new")
        keeper.log(f"REVISED: {_id(second) or 'no topic'} ({second.score:.2f})")
        return second, candidates


def _id(choice: Choice) -> str | None:
    return choice.topic.id if choice.topic else None
