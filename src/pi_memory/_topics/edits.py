"""Changes to topics as pure functions, and the limits of what a topic holds."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from pi_memory._entries import gate
from pi_memory._safety.secrets import mask
from pi_memory._topics.model import MAX_DECISIONS, MAX_TAGS, Decision, Topic, topic_from
from pi_memory._topics.stints import with_stints

TITLE_CHARS = 120
TAG_CHARS = 32
DECISION_CHARS = 200
NOTE_CHARS = 500
"""Of an outcome, of where the work stands, and of the opening prompt."""
_REFERENCES = frozenset(
    {"id", "type", "status", "links", "derivedFrom", "mergedFrom", "project", "project_id", "stints"}
)


def line(text: str, limit: int) -> str:
    """A text that someone asks to store, through the gate and on one line."""
    return " ".join(gate.clean(text, limit).text.split())


def cut(text: str, limit: int) -> str:
    """At most `limit` characters on one line, ending between words where there are any."""
    text = " ".join(text.split())
    if len(text) <= limit:
        return text
    head = text[: limit - 1]
    space = head.rfind(" ")
    return (head[:space] if space > limit * 0.7 else head).rstrip(" ,;:，；：、") + "…"


def both_ends(text: str, limit: int) -> str:
    """The text or, if it is longer than `limit`, its start and its end."""
    return text if len(text) <= limit else f"{text[: limit // 2]}\n…\n{text[-(limit // 2) :]}"


def tags_from(names: Iterable[str]) -> tuple[str, ...]:
    """Up to three distinct tags, masked and in lower case."""
    tags = (cut(mask(name).lower().lstrip("# "), TAG_CHARS) for name in names)
    return tuple(dict.fromkeys(filter(None, tags)))[:MAX_TAGS]


def rewritten(topic: Topic, rewrite: Callable[[str], str]) -> Topic:
    """The topic with each of its texts rewritten, those in unknown fields too."""

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: visit(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [visit(inner) for inner in value]
        return rewrite(value) if isinstance(value, str) and value else value

    old = topic.as_dict()
    new = {key: value if key in _REFERENCES else visit(value) for key, value in old.items()}
    return topic if new == old else topic_from(new)


def masked(topic: Topic) -> Topic:
    """The topic with the secrets in all its texts masked."""
    return rewritten(topic, mask)


def decided(topic: Topic, text: str, at: int, *, by: str) -> Topic:
    """The topic with one more decision. Past the limit the oldest goes, the user's own last of all."""
    if any(gate.repeat_key(decision.text) == gate.repeat_key(text) for decision in topic.decisions):
        return topic
    kept = list(topic.decisions)
    while len(kept) >= MAX_DECISIONS:
        kept.remove(next((decision for decision in kept if decision.by != "user"), kept[0]))
    return replace(topic, decisions=(*kept, Decision(at=at, text=text, extra={"by": by})))


def add(topics: dict[str, Topic], topic: Topic) -> None:
    """Add a new topic, unless it is there or has been merged since. Its parent may be gone by now."""
    if not heir_of(topics, topic.id):
        topics[topic.id] = replace(topic, derived_from=heir_of(topics, topic.derived_from))


def heir_of(topics: Mapping[str, Topic], id_: str) -> str:
    """This id, or that of the topic that it was merged into. Empty if it was deleted."""
    if not id_ or id_ in topics:
        return id_
    return next((topic.id for topic in topics.values() if id_ in topic.merged_from), "")


def remove(topics: dict[str, Topic], id_: str) -> None:
    """Delete a topic, and every reference to it."""
    del topics[id_]
    mend(topics)


def merge(topics: dict[str, Topic], source_id: str, target_id: str) -> None:
    """Fold one topic into another, which keeps its title and takes over every reference."""
    source, target = topics.pop(source_id), topics[target_id]
    older, newer = sorted((source, target), key=lambda topic: topic.last_updated)
    decisions = {gate.repeat_key(d.text): d for d in (*older.decisions, *newer.decisions)}
    topics[target_id] = replace(
        with_stints(target, source.stints),
        tags=tuple(dict.fromkeys(target.tags + source.tags))[:MAX_TAGS],
        links=target.links + source.links,
        merged_from=(*target.merged_from, *source.merged_from, source_id),
        derived_from=source.derived_from if target.derived_from == source_id else target.derived_from,
        status=source.status if source.is_open and not target.is_open else target.status,
        last_updated=newer.last_updated,
        decisions=tuple(sorted(decisions.values(), key=lambda decision: decision.at))[-MAX_DECISIONS:],
        progress=newer.progress or older.progress,
        outcome=newer.outcome or older.outcome,
        extra=source.extra | target.extra,
    )
    above = ancestors(topics, target_id)
    for topic in list(topics.values()):
        if topic.derived_from == source_id:
            parent = source.derived_from if topic.id in above else target_id
            topics[topic.id] = replace(topic, derived_from=parent)
    mend(topics)


def ancestors(topics: dict[str, Topic], id_: str) -> set[str]:
    """The ids of the topics that this one grew out of, directly or not."""
    found: set[str] = set()
    while (id_ := topics[id_].derived_from) in topics and id_ not in found:
        found.add(id_)
    return found


def mend(topics: dict[str, Topic]) -> None:
    """Clear references to topics that are gone, and make every link two-way."""
    links = {
        id_: dict.fromkeys(other for other in topic.links if other in topics and other != id_)
        for id_, topic in topics.items()
    }
    for id_, others in links.items():
        for other in others:
            links[other].setdefault(id_)
    for id_, topic in list(topics.items()):
        parent = topic.derived_from if topic.derived_from in topics and topic.derived_from != id_ else ""
        if (parent, tuple(links[id_])) != (topic.derived_from, topic.links):
            topics[id_] = replace(topic, derived_from=parent, links=tuple(links[id_]))
