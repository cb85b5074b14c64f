"""The question that the helper model is asked about a session's latest turns, and its checked answer."""

import heapq
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pi_memory._errors import HelperError
from pi_memory._topics import edits, matching
from pi_memory._topics.matching import TopicIndex
from pi_memory._topics.model import Config, Topic
from pi_memory._topics.sessions import SessionTopics, Turn

_ALIKE_A_TURN, _LATEST, _MAX_CANDIDATES = 3, 6, 16
_SHOWN_CHARS = 160
_DECISION_CHARS, _DISTILLED_CHARS = 180, 100
_NEW = re.compile(r"new\w{0,8}")
_CURE = "If that lasts, choose another with `pi-memory topics config model`."


@dataclass(frozen=True)
class Question:
    """What the helper model is sent, and what is needed to understand its answer."""

    system: str
    prompt: str
    turns: list[Turn]
    candidates: dict[str, Topic]
    """Each as it was shown, by the short id that the model knows it by."""
    decision_chars: int


class TopicVerdict(msgspec.Struct, frozen=True):
    """What the model says of one topic. None means no change. Its texts have not passed the gate."""

    title: str | None = None
    type: str | None = None
    tags: list[str] | None = None
    decisions: list[str] | None = None
    obsolete: list[int] | None = None
    stands: str | None = None
    status: str | None = None
    same_as: str | None = None


class Verdict(msgspec.Struct, frozen=True):
    """The model's answer. Topics go by their short ids, or by "new1" and the like."""

    turns: dict[int, str | None]
    topics: dict[str, TopicVerdict] = {}


def ask_about(
    session: SessionTopics, topics: Mapping[str, Topic], index: TopicIndex, config: Config
) -> Question:
    """The question about a session's unreviewed turns."""
    turns = session.unreviewed
    candidates = {f"t{n}": topic for n, topic in enumerate(_candidates(session, topics, index), 1)}
    short = {topic.id: name for name, topic in candidates.items()}
    shown = {
        "topics": {name: _shown(topic, turns) for name, topic in candidates.items()},
        "earlier": [
            {"user": edits.cut(turn.prompt, _SHOWN_CHARS), "topic": short.get(turn.topic)}
            for turn in session.turns
            if turn.reviewed
        ],
        "turns": {
            turn.number: {"user": turn.prompt, "assistant": turn.reply, "topic": short.get(turn.topic)}
            | ({"files": turn.files} if turn.files else {})
            for turn in turns
        },
    }
    chars = _DISTILLED_CHARS if config.llm_distill else _DECISION_CHARS
    system = Path(__file__).with_name("verdict.txt").read_text("utf-8").replace("{chars}", str(chars))
    limit = _DISTILLED_CHARS if config.llm_distill else edits.DECISION_CHARS
    return Question(system, json.dumps(shown, ensure_ascii=False), turns, candidates, limit)


def read_answer(answer: str, question: Question) -> Verdict:
    """The verdict in an answer. Raises `HelperError` if there is none, or it names what it was not shown."""
    try:
        verdict = msgspec.json.decode(
            answer[answer.find("{") : answer.rfind("}") + 1], type=Verdict, strict=False
        )
    except (ValueError, RecursionError):
        raise HelperError(f"The helper model's answer about topics could not be read. {_CURE}") from None
    if not all(
        name in question.candidates or _NEW.fullmatch(name) for name in verdict.turns.values() if name
    ):
        raise HelperError(f"The helper model named a topic that was no candidate. {_CURE}")
    return verdict


def _candidates(session: SessionTopics, topics: Mapping[str, Topic], index: TopicIndex) -> list[Topic]:
    """The session's own topics, then those that share words with its turns, then the project's latest."""
    ids = [*(turn.topic for turn in session.turns), *session.trail]
    for turn in session.unreviewed:
        terms = matching.terms_of(turn.prompt) | matching.terms_of(" ".join([*turn.files, turn.reply]))
        ids += [topic.id for topic, _ in index.alike(terms)[:_ALIKE_A_TURN]]
    ids += [
        topic.id for topic in heapq.nlargest(_LATEST, index.topics.values(), key=lambda t: t.last_updated)
    ]
    return [topics[id_] for id_ in dict.fromkeys(ids) if id_ in topics][:_MAX_CANDIDATES]


def _shown(topic: Topic, turns: list[Turn]) -> dict[str, object]:
    """A candidate. Only those that the turns are filed under come with their decisions."""
    own = [turn for turn in turns if turn.topic == topic.id]
    if any(turn.how == "new" for turn in own) and not topic.user_title:
        return {"opened_here": True}
    guessed = {text for turn in own for text in (*turn.decisions, turn.progress)}
    decisions = {n: d.text for n, d in enumerate(topic.decisions, 1) if own and d.text not in guessed}
    fields = {
        "title": topic.title,
        "status": topic.status,
        "began": edits.cut(topic.source.first_seen, _SHOWN_CHARS),
        "decisions": decisions,
        "stands": ""
        if topic.progress in guessed
        else edits.cut(topic.progress, 300 if own else _SHOWN_CHARS),
    }
    return {name: value for name, value in fields.items() if value}
