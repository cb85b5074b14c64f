"""Carry out a verdict: move turns, open and join topics, and describe them. The user's word stands.

No lock is held while the model thinks, so all of this goes by the session and the ledger as they are now.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from pi_memory._entries.model import new_id
from pi_memory._safety.secrets import mask
from pi_memory._topics import capture, edits, stints
from pi_memory._topics.capture import storable
from pi_memory._topics.choosing import FOLLOWS_ON
from pi_memory._topics.model import HOME, KINDS, Source, Topic
from pi_memory._topics.pending import Edit
from pi_memory._topics.sessions import SessionTopics, Turn
from pi_memory._topics.verdict import Question, TopicVerdict, Verdict
from pi_memory._workspace.project import Project

_DECISIONS_A_VERDICT = 3


class _Move(NamedTuple):
    turn: Turn
    to: str
    """A topic's id; empty for none. It may be where the turn is already."""


def new_topic(
    id_: str, prompt: str, at: int, parent: str, project: Project | None, session_name: str = ""
) -> Topic:
    """The topic that a masked prompt opens, having grown out of `parent`."""
    return Topic(
        id=id_,
        title=capture.title(prompt),
        derived_from=parent,
        created=at,
        last_updated=at,
        project=str(project.root) if project else HOME,
        project_id=project.id if project else "",
        source=Source(
            first_seen=edits.cut(prompt, edits.NOTE_CHARS),
            first_session=edits.cut(mask(session_name[: edits.NOTE_CHARS]), edits.TITLE_CHARS),
        ),
    )


def plan(
    session: str,
    project: Project | None,
    record: SessionTopics,
    topics: Mapping[str, Topic],
    question: Question,
    verdict: Verdict,
) -> tuple[Edit, SessionTopics]:
    """The edit that a verdict makes to the ledger, and the session's record after it."""
    ids = {name: edits.heir_of(topics, topic.id) for name, topic in question.candidates.items()}
    ids |= {name: new_id() for name in verdict.turns.values() if name and name not in ids}
    asked = {turn.number for turn in question.turns}
    judged = _judged_moves(
        [turn for turn in record.turns if turn.number in asked], record, topics, verdict, ids
    )
    later = [turn for turn in record.turns if turn.number > max(asked)]
    moves = [*judged, *_following_moves(judged, later)]

    shown = {ids[name]: topic for name, topic in question.candidates.items()}
    opened, parent = dict[str, Topic](), next((t.topic for t in reversed(record.turns) if t.reviewed), "")
    for turn, to in judged:
        if to and to not in topics and to not in opened:
            opened[to] = new_topic(to, turn.prompt, turn.at, parent, project)
        parent = to or parent

    def edit(ledger: dict[str, Topic]) -> None:
        for topic in opened.values():
            edits.add(ledger, topic)
        for move in moves:
            _refile(ledger, session, move)
        for name, said in verdict.topics.items():
            if (id_ := ids.get(name, "")) in ledger and (own := [turn for turn, to in judged if to == id_]):
                newer = [turn for turn in later if turn.answered_at and _topic_after(turn, moves) == id_]
                ledger[id_] = _described(
                    ledger[id_], shown.get(id_), said, own, newer, question.decision_chars
                )
        for turn, to in moves:
            if (
                turn.topic in ledger
                and not ledger[turn.topic].stints
                and _is_ours_to_join(turn.topic, ledger)
            ):
                _remove_emptied(ledger, turn.topic, to)
        for name, said in verdict.topics.items():
            source, target = ids.get(name, ""), ids.get(said.same_as or "", "")
            if (
                source != target
                and source in ledger
                and target in ledger
                and _is_ours_to_join(source, ledger)
            ):
                edits.merge(ledger, source, target)

    def _is_ours_to_join(id_: str, ledger: Mapping[str, Topic]) -> bool:
        """Whether this session opened a topic and alone worked on it, and the user has not claimed it."""
        before = topics.get(id_) or opened[id_]
        began_here = id_ in opened or any(
            s.session == session and s.since <= before.created for s in before.stints
        )
        alone = all(stint.session == session for stint in ledger[id_].stints)
        return began_here and alone and not _is_claimed(ledger[id_], record)

    return edit, _record_after(record, moves, asked)


def _judged_moves(
    turns: Sequence[Turn],
    record: SessionTopics,
    topics: Mapping[str, Topic],
    verdict: Verdict,
    ids: Mapping[str, str],
) -> list[_Move]:
    """Where each judged turn goes. It stays if the user put it there, or if its new topic was deleted."""
    wanted = {}
    for turn in turns:
        name = verdict.turns.get(turn.number, "")
        wanted[turn.number] = "" if name is None else ids.get(name) or turn.topic
    # To take its opening turn from a topic is to dissolve it, which the user's claim on it forbids.
    refused = {
        (turn.topic, wanted[turn.number])
        for turn in turns
        if turn.how == "new" and _is_claimed(topics[turn.topic], record)
    }
    return [
        _Move(
            turn,
            turn.topic
            if turn.pinned or (turn.topic, wanted[turn.number]) in refused
            else wanted[turn.number],
        )
        for turn in turns
    ]


def _following_moves(judged: Sequence[_Move], later: Sequence[Turn]) -> list[_Move]:
    """The turns that came while the model thought go along with the last judged one, if they only stayed."""
    last = next((move for move in reversed(judged) if move.to), None)
    if not last:
        return []
    was = next((move.turn.topic for move in reversed(judged) if move.turn.topic), "")
    filed = (turn for turn in later if turn.topic)
    staying = takewhile(lambda turn: turn.topic == was and turn.how in FOLLOWS_ON and not turn.pinned, filed)
    return [_Move(turn, last.to) for turn in staying]


def _record_after(record: SessionTopics, moves: Sequence[_Move], asked: set[int]) -> SessionTopics:
    """The session follows its latest turn, unless the user has switched since."""
    moved = (replace(turn, topic=to, reviewed=turn.number in asked) for turn, to in moves)
    turns = {turn.number: turn for turn in (*record.turns, *moved)}.values()
    if not (record.active == record.picked and not record.run):
        for turn in turns:
            record = replace(record, trail=tuple(dict.fromkeys(filter(None, (turn.topic, *record.trail)))))
        record = record.moved_to(next((turn.topic for turn in reversed(turns) if turn.topic), record.active))
    return record.with_turns(*turns)


def _topic_after(turn: Turn, moves: Sequence[_Move]) -> str:
    return next((to for moved, to in moves if moved.number == turn.number), turn.topic)


def _is_claimed(topic: Topic, record: SessionTopics) -> bool:
    """Whether the user has renamed it, linked it, switched to it, or added a decision to it."""
    by_user = any(decision.by == "user" for decision in topic.decisions)
    return topic.user_title or bool(topic.links) or topic.id == record.picked or by_user


def _refile(ledger: dict[str, Topic], session: str, move: _Move) -> None:
    """Move a turn, and what the rules wrote from it, to another topic."""
    turn, to = move
    if to == turn.topic or not turn.answered_at:
        return
    if old := ledger.get(turn.topic):
        old = without_guesses(stints.without_turn(old, session, turn.number), [turn])
        ledger[old.id] = replace(old, progress="") if old.progress == turn.progress else old
    if new := ledger.get(to):
        new = stints.with_turn(new, session, turn.number, turn.at, turn.answered_at)
        for decision in turn.decisions:
            new = edits.decided(new, decision, turn.answered_at, by="reply")
        updated = max(new.last_updated, turn.answered_at)
        ledger[to] = replace(new, progress=turn.progress or new.progress, last_updated=updated)


def _remove_emptied(ledger: dict[str, Topic], id_: str, heir: str) -> None:
    """Remove a topic that has lost all its turns. What referred to it now refers to where they went."""
    if heir in ledger:
        kept = ledger[heir]
        edits.merge(ledger, id_, heir)
        ledger[heir] = replace(ledger[heir], status=kept.status, progress=kept.progress)
    else:
        edits.remove(ledger, id_)


def without_guesses(topic: Topic, turns: Sequence[Turn]) -> Topic:
    """The topic less the decisions that the rules took from these turns."""
    taken = {(turn.answered_at, text) for turn in turns for text in turn.decisions}
    return replace(
        topic, decisions=tuple(d for d in topic.decisions if (d.at, d.text) not in taken or d.by != "reply")
    )


def _described(
    topic: Topic,
    shown: Topic | None,
    said: TopicVerdict,
    own: Sequence[Turn],
    newer: Sequence[Turn],
    chars: int,
) -> Topic:
    """The topic as the model describes it, going by its `own` turns. `newer` ones it has not seen."""
    title = "" if topic.user_title else edits.cut(storable(said.title or ""), edits.TITLE_CHARS)
    kind = (said.type or "").lower()
    topic = replace(
        topic,
        title=title or topic.title,
        type=kind if kind in KINDS else topic.type,
        tags=edits.tags_from((*topic.tags, *map(storable, said.tags or ()))),
    )

    listed = dict(enumerate(shown.decisions, 1)) if shown else {}
    reversed_ = [
        listed[n] for n in said.obsolete or () if n in listed and listed[n].by in ("reply", "helper")
    ]
    topic = replace(topic, decisions=tuple(d for d in topic.decisions if d not in reversed_))
    if said.decisions is not None:
        topic = without_guesses(topic, own)
        for text in filter(None, map(storable, said.decisions[:_DECISIONS_A_VERDICT])):
            topic = edits.decided(topic, edits.cut(text, chars), own[-1].answered_at, by="helper")

    if (stands := storable(said.stands or "")) and not any(turn.progress for turn in newer):
        topic = replace(topic, progress=stands)
    expected = own[-1].status if own[-1].topic == topic.id else shown.status if shown else topic.status
    user_set_status = topic.status not in (expected, said.status) or own[-1].how == "closing"
    if newer or user_set_status or topic.status == "dropped":
        return topic
    if said.status == "done":
        return replace(topic, status="done", outcome=topic.outcome or stands)
    return replace(topic, status=said.status) if said.status in ("in_progress", "blocked") else topic
