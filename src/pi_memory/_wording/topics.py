"""Topics in words."""

from collections.abc import Iterable, Mapping

from pi_memory._recall.render import brief
from pi_memory._safety.secrets import mask
from pi_memory._topics.browse import tree
from pi_memory._topics.card import age
from pi_memory._topics.model import Topic, now_ms


def line(topic: Topic) -> str:
    """A topic in one line: id, title, tags, status and age."""
    tags = "".join(f" #{brief(tag, 30)}" for tag in topic.tags)
    when = f", {age(topic.last_updated, now_ms())}" if topic.last_updated else ""
    status = topic.status_at(now_ms()).replace("_", " ")
    return f"{brief(topic.id)}  {brief(topic.title, 80)}{tags} ({status}{when})"


def details(topic: Topic, titles: Mapping[str, str]) -> str:
    """All of a topic. `titles` gives the titles of the topics that it refers to."""

    def named(id_: str) -> str:
        return f"{titles.get(id_, '?')} ({id_})" if id_ else ""

    fields = {
        "Type": topic.type,
        "Project": topic.project,
        "Began with": topic.source.first_seen,
        "Decisions": "".join(f"\n  - {decision.text}" for decision in topic.decisions),
        "Where it stands": topic.progress,
        "Outcome": topic.outcome,
        "Grew out of": named(topic.derived_from),
        "Linked": "; ".join(map(named, topic.links)),
    }
    return "\n".join([line(topic), *(f"{name}: {mask(value)}" for name, value in fields.items() if value)])


def lineage(topics: Iterable[Topic]) -> str:
    """A tree of which topic grew out of which."""
    return "\n".join(map(mask, tree(topics)))


def settings(values: Mapping[str, str]) -> list[str]:
    """The topic settings, one a line."""
    return [f"{name}: {value}" for name, value in values.items()]
