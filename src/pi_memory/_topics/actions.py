"""What a user or an agent can do to topics. Each action is one step of history; ids may be shortened."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from pi_memory._entries.history import Change, without
from pi_memory._entries.model import Actor
from pi_memory._errors import PiMemoryError
from pi_memory._llm.helper import NO_FALLBACK
from pi_memory._safety.planted import suspicion
from pi_memory._safety.secrets import mask
from pi_memory._topics import changes, edits
from pi_memory._topics.browse import find
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.model import STATUSES, Config, Status, Topic, now_ms, topic_from
from pi_memory._workspace.settings import SWITCHES

THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
_IMPORTED_CHARS = 10_000
_STATUS_NAMES: dict[str, Status] = {status: status for status in STATUSES}
_STATUS_NAMES |= {"open": "in_progress", "completed": "done"}


class ImportedTopics(NamedTuple):
    """What `import_topics` took in."""

    added: list[Topic]
    skipped: int
    """How many were in the ledger already."""
    refused: list[str]
    """One line for each topic that could not be taken."""


def rename(ledger: Ledger, actor: Actor, id_: str, title: str) -> Topic:
    """Retitle a topic. A title that the user chose is protected from then on."""
    title = _text(actor, title, edits.TITLE_CHARS)

    def renamed(topic: Topic) -> Topic:
        if topic.user_title and not actor.is_user:
            raise PiMemoryError(
                "Not renamed: the user chose this title. Ask them to run `pi-memory topics rename`."
            )
        return replace(topic, title=title, user_title=actor.is_user)

    return _update(ledger, actor, "rename", id_, renamed)


def set_status(ledger: Ledger, actor: Actor, id_: str, status: str) -> Topic:
    """Set a status by any of its names. Reopening a topic is noted as a decision."""
    wanted = _STATUS_NAMES.get(re.sub(r"[ -]", "_", status.strip().lower()))
    if not wanted:
        raise PiMemoryError(f"{status[:40]!r} is not a status. Use one of {', '.join(STATUSES)}.")

    def changed(topic: Topic) -> Topic:
        new = replace(topic, status=wanted)
        return (
            edits.decided(new, "Reopened.", now_ms(), by=actor.who)
            if new.is_open and not topic.is_open
            else new
        )

    return _update(ledger, actor, "set status", id_, changed)


def add_decision(ledger: Ledger, actor: Actor, id_: str, text: str) -> Topic:
    """Add a decision, as the actor."""
    text = _text(actor, text, edits.DECISION_CHARS)
    return _update(
        ledger, actor, "add decision", id_, lambda topic: edits.decided(topic, text, now_ms(), by=actor.who)
    )


def set_outcome(ledger: Ledger, actor: Actor, id_: str, text: str) -> Topic:
    """Set how the work ended. An empty text clears the outcome."""
    text = text.strip() and _text(actor, text, edits.NOTE_CHARS)
    return _update(ledger, actor, "set outcome", id_, lambda topic: replace(topic, outcome=text))


def set_tags(ledger: Ledger, actor: Actor, id_: str, names: Sequence[str]) -> Topic:
    """Replace a topic's tags. Refuses more than three."""
    wanted = {_text(actor, name, edits.TAG_CHARS).lower(): None for name in names}
    if len(tags := edits.tags_from(wanted)) < len(wanted):
        raise PiMemoryError("Not saved: a topic has at most 3 tags. Leave some out.")
    return _update(ledger, actor, "set tags", id_, lambda topic: replace(topic, tags=tags))


def link(ledger: Ledger, actor: Actor, id_: str, other_id: str) -> Topic:
    """Link two topics both ways, and return the first."""
    with ledger.editing(actor, "link") as draft:
        topic, other = _pair(draft.topics, id_, other_id)
        draft.topics[topic.id] = replace(topic, links=(*topic.links, other.id))
        edits.mend(draft.topics)
    return draft.topics[topic.id]


def unlink(ledger: Ledger, actor: Actor, id_: str, other_id: str) -> Topic:
    """Remove a link from both its ends, and return the first topic."""
    with ledger.editing(actor, "unlink") as draft:
        topic, other = _pair(draft.topics, id_, other_id)
        for one, gone in ((topic, other.id), (other, topic.id)):
            draft.topics[one.id] = replace(one, links=tuple(link for link in one.links if link != gone))
    return draft.topics[topic.id]


def merge(ledger: Ledger, actor: Actor, id_: str, into_id: str) -> Topic:
    """Fold the first topic into the second, and return the second."""
    with ledger.editing(actor, "merge") as draft:
        source, target = _pair(draft.topics, id_, into_id)
        edits.merge(draft.topics, source.id, target.id)
    return draft.topics[target.id]


def delete(ledger: Ledger, actor: Actor, id_: str) -> Topic:
    """Delete a topic and the references to it, and return it."""
    with ledger.editing(actor, "delete") as draft:
        topic = find(draft.topics, id_)
        edits.remove(draft.topics, topic.id)
    return topic


def purge(ledger: Ledger, actor: Actor, topic: Topic) -> list[str]:
    """Delete a topic, if it is still there, and record that it was purged with no word of it.

    Returns its id and those of the topics that were merged into it.
    """
    ids = [topic.id, *topic.merged_from]
    with ledger.erasing(actor, [changes.purge_record(id_, topic) for id_ in ids]) as draft:
        if topic.id in draft.topics:
            edits.remove(draft.topics, topic.id)
    return ids


def clear(ledger: Ledger, actor: Actor) -> int:
    """Delete every topic of every project, and return how many there were. The config stays."""
    with ledger.editing(actor, "clear") as draft:
        topics = list(draft.topics.values())
        draft.topics.clear()
    return len(topics)


def configure(ledger: Ledger, actor: Actor, name: str, value: str) -> Config:
    """Set one of `SETTINGS` from its text; "default" restores it."""
    if name not in SETTINGS:
        raise PiMemoryError(f"{name[:40]!r} is not a topic setting. Use one of {', '.join(SETTINGS)}.")
    field, read, allowed = SETTINGS[name]
    value = value.strip()
    chosen = getattr(Config(), field) if value.lower() == "default" else read(value)
    if chosen is None and value.lower() != "default":
        raise PiMemoryError(f"{name} cannot be {mask(value[:200])[:40]!r}. Use {allowed}, or default.")
    with ledger.editing(actor, f"set {name}") as draft:
        draft.config = replace(draft.config, **{field: chosen})
    return draft.config


def settings(config: Config) -> dict[str, str]:
    """Each setting's value, as `configure` takes it."""
    words: dict[object, str] = {None: "default", NO_FALLBACK: "none"}
    values = {name: getattr(config, setting.field) for name, setting in SETTINGS.items()}
    return {
        name: ("on" if value else "off") if isinstance(value, bool) else words.get(value, str(value))
        for name, value in values.items()
    }


def import_topics(
    ledger: Ledger, actor: Actor, rows: Iterable[object], *, dry_run: bool = False
) -> ImportedTopics:
    """Add topics given as the ledger's JSON, but for those whose id is there already."""
    topics, refused = [], []
    for number, row in enumerate(rows, 1):
        try:
            topics.append(ledger.placed(edits.rewritten(topic_from(row), _imported_text)))
        except PiMemoryError as error:
            refused.append(f"Topic {number}: {error}")

    def new_to(known: Iterable[str]) -> dict[str, Topic]:
        ids, new = set(known), dict[str, Topic]()
        for topic in topics:
            if topic.id not in ids:
                new.setdefault(topic.id, topic)
        return new

    if dry_run:
        added = new_to(ledger.topics())
    else:
        with ledger.editing(actor, "import") as draft:
            added = new_to(draft.topics)
            draft.topics |= added
            edits.mend(draft.topics)
    return ImportedTopics(list(added.values()), len(topics) - len(added), refused)


def revert(ledger: Ledger, step: Iterable[Change], actor: Actor, undoes: str) -> list[Change]:
    """Take back a step's topic changes, keeping later edits. Returns what that changed."""
    with ledger.editing(actor, "undo", undoes) as draft:
        draft.config = changes.take_back(draft.topics, draft.config, step)
    return draft.recorded


def scrub(ledger: Ledger, text: str) -> None:
    """Blank a purged entry's text wherever a topic quotes it."""
    forms = [form for form in {text, mask(text), " ".join(mask(text).split())} if form.strip()]
    with ledger.erasing() as draft:
        new = [edits.rewritten(topic, lambda old: without(old, forms)) for topic in draft.topics.values()]
        changed = [topic for topic in new if topic is not draft.topics[topic.id]]
        draft.topics |= {topic.id: topic for topic in changed}


def _update(ledger: Ledger, actor: Actor, why: str, id_: str, change: Callable[[Topic], Topic]) -> Topic:
    with ledger.editing(actor, why) as draft:
        topic = find(draft.topics, id_)
        if (new := change(topic)) != topic:
            draft.topics[topic.id] = replace(new, last_updated=now_ms())
    return draft.topics[topic.id]


def _pair(topics: dict[str, Topic], id_: str, other_id: str) -> tuple[Topic, Topic]:
    topic, other = find(topics, id_), find(topics, other_id)
    if topic is other:
        raise PiMemoryError(f"Both ids name the topic {topic.id}. Give two different topics.")
    return topic, other


def _text(actor: Actor, text: str, limit: int) -> str:
    text = edits.line(text, limit)
    if not actor.is_user and (reason := suspicion(text)):
        raise PiMemoryError(f"Not saved: {reason}. Ask the user to add it with `pi-memory topics`.")
    return text


def _imported_text(text: str) -> str:
    if len(text) > _IMPORTED_CHARS:
        raise PiMemoryError(
            f"Not saved: one of its texts is over {_IMPORTED_CHARS:,} characters. Shorten it."
        )
    return mask(text.encode(errors="replace").decode())


def _model(value: str) -> str | None:
    return value if re.fullmatch(r"\w[\w.-]{0,60}/[\w@~][\w./:@+~-]{0,200}", value) else None


def _threshold(value: str) -> float | None:
    number = float(value) if re.fullmatch(r"[0-9]*\.?[0-9]+", value) else math.nan
    return number if 0 < number <= 1 else None


def _one_of(*choices: str) -> Callable[[str], str | None]:
    return lambda value: value.lower() if value.lower() in choices else None


class Setting(NamedTuple):
    """One of the ledger's settings: its field, how its text is read, and what it may be."""

    field: str
    read: Callable[[str], Any]
    allowed: str


SETTINGS = {
    "enabled": Setting("enabled", lambda value: SWITCHES.get(value.lower()), "on or off"),
    "display": Setting("inject_display", _one_of("silent", "debug"), "silent or debug"),
    "threshold": Setting("match_threshold", _threshold, "a number above 0 and up to 1"),
    "model": Setting("model", _model, "provider/id"),
    "fallback": Setting(
        "fallback_model",
        lambda value: NO_FALLBACK if value.lower() in ("none", NO_FALLBACK) else _model(value),
        "provider/id or none",
    ),
    "thinking": Setting("thinking", _one_of(*THINKING_LEVELS), ", ".join(THINKING_LEVELS)),
    "distill": Setting("llm_distill", lambda value: SWITCHES.get(value.lower()), "on or off"),
}
