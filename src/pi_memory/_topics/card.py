"""A topic's card: the bounded summary that the model is given."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pi_memory._safety.secrets import mask
from pi_memory._topics.edits import DECISION_CHARS, TITLE_CHARS, cut
from pi_memory._topics.model import MAX_DECISIONS, Topic

MAX_CHARS = 2000
_NOTE_CHARS = 300
_RELATIVE_CHARS = 50
_LINKS_SHOWN = 3
_MASKED_CHARS = 10_000
_AGES = ((86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"))


class Card(NamedTuple):
    """A topic's summary for the model."""

    text: str
    mark: str
    """A digest of what it says, its age aside."""


def render(topic: Topic, topics: Mapping[str, Topic], now: int) -> Card:
    """A topic's card, in at most `MAX_CHARS`. `topics` gives the titles of its parent and its links."""
    title = f"Topic: {_shown(topic.title, TITLE_CHARS)}"
    status = f"Status: {topic.status.replace('_', ' ')}"
    opening = _shown(topic.source.first_seen, DECISION_CHARS)
    links = [_shown(topics[id_].title, _RELATIVE_CHARS) for id_ in topic.links if id_ in topics]
    parent = topics.get(topic.derived_from)
    decisions = [_shown(decision.text, DECISION_CHARS) for decision in topic.decisions[-MAX_DECISIONS:]]
    progress = _shown(topic.progress, _NOTE_CHARS)
    head = _labelled({"Began with": "" if opening.rstrip(".。?？!！") in title else opening})
    tail = _labelled(
        {
            "Where it stands": "" if progress in decisions[-1:] else progress,
            "Outcome": _shown(topic.outcome, _NOTE_CHARS),
            "Grew out of": _shown(parent.title, _RELATIVE_CHARS) if parent else "",
            "Linked": "; ".join(links[:_LINKS_SHOWN]) + _more(len(links) - _LINKS_SHOWN),
        }
    )
    room = MAX_CHARS - sum(len(line) + 1 for line in (title, status, *head, *tail)) - 80
    bullets = [f"- {text}" for text in decisions if text]
    while sum(len(bullet) + 1 for bullet in bullets) > room:
        del bullets[0]
    heading = "Decisions:" if len(bullets) == len(topic.decisions) else "Latest decisions:"
    body = [*head, *([heading, *bullets] if bullets else []), *tail]
    mark = hashlib.sha256("\n".join((topic.id, title, status, *body)).encode()).hexdigest()[:8]
    when = f", updated {age(topic.last_updated, now)}" if topic.last_updated else ""
    when += ", and dormant since" if topic.is_dormant(now) else ""
    return Card("\n".join((title, status + when, *body)), mark)


def as_related(card: Card) -> Card:
    """A card for a prompt that only looks like its topic."""
    heading = "Possibly related earlier work, which the next message may not be about:"
    return card._replace(text=f"{heading}\n{card.text}")


def age(then: int, now: int) -> str:
    """How long ago a time in milliseconds was: "3 days ago"."""
    for length, unit in _AGES:
        if (count := (now - then) // length) > 0:
            return f"{count} {unit}{'s' if count > 1 else ''} ago"
    return "just now"


@lru_cache(maxsize=256)
def _shown(text: str, limit: int) -> str:
    return cut(mask(text[:_MASKED_CHARS]), limit) if text else ""


def _labelled(values: dict[str, str]) -> list[str]:
    return [f"{label}: {value}" for label, value in values.items() if value]


def _more(count: int) -> str:
    return f" and {count} more" if count > 0 else ""
