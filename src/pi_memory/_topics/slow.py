"""The slow path: the helper model reviews an exchange, and its verdict corrects the ledger."""

import json
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pi_memory._errors import HelperError
from pi_memory._llm.helper import Helper
from pi_memory._topics import edits, matching
from pi_memory._topics.capture import Captured, storable
from pi_memory._topics.gathered import Exchange
from pi_memory._topics.keeper import TopicWriter, Turn
from pi_memory._topics.model import KINDS, Topic

NEW = "new"
_CURE = "If that lasts, choose another with `pi-memory topics config model`."
_DISTILLED_CHARS = 100
_SHOWN_CHARS = 200
_REPLY_CHARS = 1600


@dataclass(frozen=True)
class VerdictJob:
    turn: Turn
    reply: str
    """Masked, and bounded."""
    exchange: Exchange
    said: Captured
    topic: Topic | None
    """The topic that was given the exchange, as it was before."""
    opened: bool
    candidates: tuple[Topic, ...]
    review: bool
    distill: bool


class _Verdict(msgspec.Struct, frozen=True):
    work: bool | None = None
    is_requirement: bool | None = msgspec.field(default=None, name="isRequirement")
    """The original's word for `work`."""
    topic: str | None = None
    type: str | None = None
    title: str | None = None
    tags: list[str] | None = None


def shown(reply: str) -> str:
    """As much of a reply as the helper model is shown."""
    half = _REPLY_CHARS // 2
    return reply if len(reply) <= _REPLY_CHARS else f"{reply[:half]}\n…\n{reply[-half:]}"


def run(keeper: TopicWriter, helper: Helper, job: VerdictJob) -> None:
    """No lock is held while the model thinks, so each correction looks at the ledger afresh."""
    id_ = job.topic.id if job.topic else None
    if job.review:
        verdict = _verdict(_ask(helper, "verdict", job), job, keeper.ledger.config().match_threshold)
        with keeper.guard:
            id_ = _correct(keeper, job, verdict)
    if job.distill and id_ and job.said.decision:
        short = _ask(helper, "distill", job)
        if len(short) > edits.DECISION_CHARS or short.startswith(("{", "[", "<", "`")) or not storable(short):
            raise HelperError(f"The helper model's answer was not one short sentence. {_CURE}")
        with keeper.guard:
            _reword(keeper, job, id_, edits.cut(storable(short), _DISTILLED_CHARS))


def _ask(helper: Helper, name: str, job: VerdictJob) -> str:
    question: dict[str, object] = {"user": job.turn.prompt, "assistant": job.reply}
    if name == "verdict":
        question["candidates"] = [
            {
                "id": topic.id,
                "title": edits.cut(topic.title, _SHOWN_CHARS),
                "began": edits.cut(topic.source.first_seen, _SHOWN_CHARS),
                "latest": edits.cut(topic.progress, _SHOWN_CHARS),
                "active": topic.id == job.turn.before.active,
            }
            for topic in job.candidates
        ]
    system = Path(__file__).with_name(f"{name}.txt").read_text("utf-8")
    return helper.ask(system, json.dumps(question, ensure_ascii=False))


def _verdict(answer: str, job: VerdictJob, threshold: float) -> _Verdict:
    try:
        verdict = msgspec.json.decode(answer[answer.find("{") : answer.rfind("}") + 1], type=_Verdict)
    except (ValueError, RecursionError):
        verdict = _Verdict()
    if (work := verdict.is_requirement if verdict.work is None else verdict.work) is None:
        raise HelperError(f"The helper model's answer was not a verdict. {_CURE}")
    if not work:
        return replace(verdict, topic=None)
    topic = verdict.topic or _titled(verdict.title or "", job, threshold)
    if topic not in (NEW, *(candidate.id for candidate in job.candidates)):
        raise HelperError(f"The helper model named a topic that was no candidate. {_CURE}")
    return replace(verdict, topic=topic)


def _titled(title: str, job: VerdictJob, threshold: float) -> str:
    """For a verdict that names no topic: the candidate that its title matches, else the tracker's choice."""
    terms = matching.terms_of(title[: edits.NOTE_CHARS])
    scores = {topic.id: matching.score(terms, topic, job.turn.project) for topic in job.candidates}
    if scores and max(scores.values()) >= threshold:
        return max(scores, key=scores.__getitem__)
    return job.topic.id if job.topic and job.topic.id in scores else NEW


def _correct(keeper: TopicWriter, job: VerdictJob, verdict: _Verdict) -> str | None:
    """Returns the id of the topic that has the exchange afterwards."""
    topics, turn = keeper.topics(), job.turn
    had = topics.get(job.topic.id) if job.topic else None
    wanted = verdict.topic
    if job.topic and not had:
        return None
    if wanted not in (None, NEW, *topics):
        return had.id if had else None
    if had and job.opened and wanted != NEW:
        return _take_back(keeper, job, had, wanted)
    if had and (job.opened or wanted == had.id):
        id_ = had.id
    else:
        if had:
            _unrecord(keeper, job, had.id)
        if wanted is None:
            keeper.move(turn, None)
            keeper.log("NON-REQ")
            return None
        id_ = keeper.open(turn).id if wanted == NEW else wanted
        keeper.move(turn, id_, opened=wanted == NEW)
        keeper.record(turn, id_, job.exchange, job.said, sure=True)
    keeper.update(turn.session, "describe", id_, lambda topic: _described(topic, verdict, wanted == NEW))
    keeper.log(f"VERDICT: {id_}")
    return id_


def _take_back(keeper: TopicWriter, job: VerdictJob, opened: Topic, into: str | None) -> str | None:
    """Merge or drop a topic that the turn opened, unless someone has made it their own since."""
    assert job.topic
    if _claimed(opened, job.topic, keeper.place(job.turn.session).picked):
        return opened.id
    if into:

        def merge(topics: dict[str, Topic]) -> None:
            if opened.id in topics and into in topics:
                edits.merge(topics, opened.id, into)

        keeper.edit(job.turn.session, "merge", merge)
        keeper.move(job.turn, into)
        keeper.log(f"MERGED: {opened.id} into {into}")
        return into
    if any(decision.text != job.said.decision for decision in opened.decisions):
        return opened.id  # work has followed
    keeper.withdraw(job.turn, opened)
    keeper.move(job.turn, None)
    if not (place := keeper.place(job.turn.session)).active:
        keeper.places.put(job.turn.session, replace(place, active=next(iter(place.trail), "")))
    keeper.log(f"NON-REQ: {opened.id}")
    return None


def _claimed(now: Topic, then: Topic, picked: str) -> bool:
    return now.user_title or now.id == picked or (now.links, now.tags) != (then.links, then.tags)


def _unrecord(keeper: TopicWriter, job: VerdictJob, id_: str) -> None:
    assert job.topic
    before, said = job.topic, job.said

    def unrecorded(topic: Topic) -> Topic:
        came = [d for d in topic.decisions if d.text == said.decision and d not in before.decisions]
        kept = tuple(decision for decision in topic.decisions if decision not in came)
        # The decision may have pushed the oldest one out.
        pushed = before.decisions[:1] if came and kept == before.decisions[1:] else ()
        progress = before.progress if topic.progress == said.progress else topic.progress
        return replace(topic, decisions=pushed + kept, progress=progress)

    texts = job.exchange.prompt, job.exchange.reply
    keeper.catalogues.change(id_, lambda old: [e for e in old if (e.prompt, e.reply) != texts])
    keeper.update(job.turn.session, "reassign", id_, unrecorded)


def _described(topic: Topic, verdict: _Verdict, is_new: bool) -> Topic:
    topic = replace(topic, tags=edits.tags_from((*topic.tags, *map(storable, verdict.tags or ()))))
    if not is_new:
        return topic
    title = "" if topic.user_title else edits.cut(storable(verdict.title or ""), edits.TITLE_CHARS)
    kind = (verdict.type or "").lower()
    return replace(topic, title=title or topic.title, type=kind if kind in KINDS else topic.type)


def _reword(keeper: TopicWriter, job: VerdictJob, id_: str, text: str) -> None:
    long = job.said.decision

    def reworded(topic: Topic) -> Topic:
        decisions = tuple(replace(d, text=text) if d.text == long else d for d in topic.decisions)
        return replace(
            topic, decisions=decisions, progress=text if topic.progress == long else topic.progress
        )

    keeper.update(job.turn.session, "distill", id_, reworded)
