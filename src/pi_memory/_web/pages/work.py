"""The Work pages: a timeline of sessions, a drawing of the topics, and one topic."""

from itertools import groupby

from pi_memory._actions import log, topics
from pi_memory._actions.receipts import Receipt
from pi_memory._recall.render import brief
from pi_memory._topics import card
from pi_memory._topics.model import STATUSES, now_ms
from pi_memory._web import lineage
from pi_memory._web.request import PageRequest, Shown

_TOPICS_DRAWN = 200


def show_timeline(request: PageRequest) -> Shown:
    """Past work by day, newest first; with a search, the topics and messages that hold its words."""
    limit, agent = request.number("limit", log.DEFAULT_LIMIT, log.MAX_LIMIT), request.text("agent")
    everywhere = request.text("place") != "project"
    found = log.log(request.services, request.caller, request.text("q"), everywhere=everywhere, limit=limit)
    work = [line for line in found.work if agent in ("", line.agent)]
    return {
        "days": [list(lines) for _, lines in groupby(work, lambda line: line.at[:10])],
        "agents": sorted({agent, *(line.agent for line in found.work)} - {""}),
        "topics": {t.id: t for t in topics.list_topics(request.services, request.caller, everywhere=True)},
        "more": min(2 * limit, log.MAX_LIMIT) if found.has_more and limit < log.MAX_LIMIT else 0,
        "notices": found.problems,
        "now": now_ms(),
    }


def show_topics(request: PageRequest) -> Shown:
    """The topics, each below the one that it grew out of."""
    everywhere = request.text("place") != "project"
    found = topics.list_topics(request.services, request.caller, request.text("q"), everywhere=everywhere)
    return {"drawing": lineage.draw(found[:_TOPICS_DRAWN]), "total": len(found), "now": now_ms()}


def show_topic(request: PageRequest) -> Shown:
    """One topic: its card, its sessions and its relatives."""
    services, caller = request.services, request.caller
    topic = topics.find(services, caller, request.text("id"))
    every = {each.id: each for each in topics.list_topics(services, caller, everywhere=True)}
    return {
        "topic": topic,
        "card": card.render(topic, every, now_ms()).text,
        "sessions": log.sessions_of(services, caller, topic),
        "drawing": lineage.draw(lineage.family(topic, every, _TOPICS_DRAWN)),
        "statuses": STATUSES,
        "now": now_ms(),
    }


def edit_topic(request: PageRequest, _: Receipt) -> str:
    """Give a topic another status."""
    topic = topics.set_status(request.services, request.caller, request.text("id"), request.text("status"))
    return f"“{brief(topic.title, 60)}” is now {topic.status.replace('_', ' ')}."
