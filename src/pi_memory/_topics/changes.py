"""A step's topic changes as history keeps them, and how to take them back.

An edit holds only the fields that changed. Of a list it holds the items that left (`before`) and those
that came (`after`), so a decision that makes way for the ninth is still on record.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pi_memory._entries.history import PURGED, Change
from pi_memory._topics import edits
from pi_memory._topics.model import Config, Json, Stint, Topic, config_from, stints_from, topic_from

KIND = "topic"
_UNRECORDED = ("lastUpdated", "stints")
"""These change with every turn, and nobody would undo them."""


def between(
    old: Mapping[str, Topic], new: Mapping[str, Topic], old_config: Config, new_config: Config
) -> list[Change]:
    """The changes that turn one state of the ledger into another."""
    found = [
        Change(kind=KIND, id=id_, op="remove", before=_snapshot(topic))
        for id_, topic in old.items()
        if id_ not in new
    ]
    for id_, topic in new.items():
        if id_ not in old:
            found.append(Change(kind=KIND, id=id_, op="add", after=_snapshot(topic)))
        elif topic is not old[id_]:
            found += _edit(id_, "edit", _snapshot(old[id_]), _snapshot(topic))
    return found + _edit("config", "configure", old_config.as_dict(), new_config.as_dict())


def purge_record(id_: str, topic: Topic) -> Change:
    """The record of a purge. Its stints tell other machines which messages to erase as well."""
    return Change(kind=KIND, id=id_, op="purge", before={"stints": topic.as_dict()["stints"]})


def purged_ids(changes: Iterable[Change]) -> set[str]:
    """The topics that these changes purge."""
    return {change.id for change in changes if (change.kind, change.op) == (KIND, "purge")}


def purged_stints(changes: Iterable[Change]) -> list[Stint]:
    """The work on the topics that these changes purge."""
    records = (change.before or {} for change in changes if (change.kind, change.op) == (KIND, "purge"))
    return [stint for record in records for stint in stints_from(record)]


def deleted(changes: Iterable[Change]) -> dict[str, Topic]:
    """The topics that these changes remove, as they last were."""
    removals = (change for change in changes if (change.kind, change.op) == (KIND, "remove"))
    return {change.id: topic_from(change.before) for change in removals}


def take_back(topics: dict[str, Topic], config: Config, changes: Iterable[Change]) -> Config:
    """Undo changes in `topics`, and return the config. Whatever was changed again since then stays."""
    for change in (change for change in changes if change.kind == KIND):
        before, after, topic = change.before or {}, change.after or {}, topics.get(change.id)
        if change.op == "configure":
            config = config_from(_unedited(config.as_dict(), before, after))
        elif change.op == "remove" and not topic and before.get("title") != PURGED:
            topics[change.id] = topic_from(before)
        elif change.op == "add" and topic and not _edit(change.id, "edit", after, _snapshot(topic)):
            del topics[change.id]
        elif change.op == "edit" and topic:
            topics[change.id] = topic_from(_unedited(topic.as_dict(), before, after))
    edits.mend(topics)
    return config


def _snapshot(topic: Topic) -> Json:
    return edits.masked(topic).as_dict()


def _edit(id_: str, op: str, old: Json, new: Json) -> list[Change]:
    keys = [key for key in new if old.get(key) != new[key] and key not in _UNRECORDED]
    before = {key: _less(old.get(key), new[key]) for key in keys}
    after = {key: _less(new[key], old.get(key)) for key in keys}
    return [Change(kind=KIND, id=id_, op=op, before=before, after=after)] if keys else []


def _less(value: Any, other: Any) -> Any:
    both_lists = isinstance(value, list) and isinstance(other, list)
    return [item for item in value if item not in other] if both_lists else value


def _unedited(row: Json, before: Json, after: Json) -> Json:
    for key, came in after.items():
        now, left = row.get(key), before.get(key)
        if isinstance(now, list) and isinstance(left, list) and isinstance(came, list):
            row[key] = _less(left, now) + _less(now, came)
        elif now == came:
            row[key] = left
    return row
