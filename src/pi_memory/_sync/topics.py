"""Merge the ledger's topics by id. Its settings stay on each machine."""

import heapq
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from pi_memory._entries.history import without
from pi_memory._entries.markdown import derived_id
from pi_memory._errors import PiMemoryError
from pi_memory._sync import tree
from pi_memory._sync.threeway import Sides, merge_sets
from pi_memory._sync.tree import LEDGER, Tree
from pi_memory._topics import edits
from pi_memory._topics.ledger import VERSION
from pi_memory._topics.model import MAX_TAGS, Json, topic_from
from pi_memory._topics.stints import with_stints
from pi_memory._workspace.folder import Folder

Rows = Mapping[str, Json]


def read_rows(side: Tree, where: str) -> Rows:
    """A side's topics by id.

    Raises `PiMemoryError` if its ledger cannot be read. The message puts `where` before the path.
    """
    try:
        document = _document(side.get(LEDGER, b""), where)
        listed = msgspec.convert(document.get("topics", []), list[Json])
        found = {topic_from(row).id: row for row in listed}
        if len(found) == len(listed) and document.get("version", VERSION) in (VERSION, str(VERSION)):
            return found
        why = "it is of another version, or has an id twice"
    except (ValueError, RecursionError, PiMemoryError) as error:
        why = str(error).rstrip(".")
    raise PiMemoryError(f"Not synced: {where}{LEDGER} is not a readable topic ledger ({why}). Repair it.")


def without_settings(local: Tree, folder: Folder) -> Tree:
    """The local files as they are sent: the ledger keeps its topics and loses its settings."""
    if LEDGER not in local:
        return local
    return {**local, LEDGER: encode(b"", read_rows(local, f"{folder.root}/"))}


def encode(old: bytes, topics: Rows) -> bytes:
    """The ledger file `old`, which must be readable, with these topics in place of its own."""
    document = _document(old, "") | {"version": VERSION, "topics": list(topics.values())}
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def merge(sides: Sides[Rows], purged: Collection[str], purged_topics: Collection[str]) -> Rows:
    """Merge both sides' topics, less purged ones and links to deleted ones. Erase the `purged` texts."""
    sides = Sides(sides.base, _rename_id_clashes(sides), sides.theirs)
    topics = {}
    for id_ in {**sides.theirs, **sides.ours}:
        if id_ not in purged_topics and (row := _merge_topic(Sides(*(side.get(id_) for side in sides)))):
            topics[id_] = row
    gone = {*sides.base, *purged_topics} - topics.keys()
    for id_, row in topics.items():
        old = new = topic_from(row)
        if gone.intersection((*old.links, old.derived_from)):
            links = tuple(link for link in old.links if link not in gone)
            parent = "" if old.derived_from in gone else old.derived_from
            new = msgspec.structs.replace(old, links=links, derived_from=parent)
        if purged:
            new = edits.rewritten(new, lambda text: without(text, purged))
        topics[id_] = row if new == old else new.as_dict()
    return topics


def _document(content: bytes, where: str) -> Json:
    text = tree.decode(content, where + LEDGER).removeprefix("\ufeff")
    return msgspec.json.decode(text, type=Json) if text.strip() else {}


def _rename_id_clashes(sides: Sides[Rows]) -> Rows:
    """Our topics, with a new id for each that is unrelated to the remote's topic of the same id.

    The original made ids from titles, so two machines may have used one id for different work.
    """
    ids = {
        id_: f"{id_}-{derived_id(row.get('created'))[:4]}"
        for id_, row in sides.ours.items()
        if id_ not in sides.base
        and id_ in sides.theirs
        and topic_from(row).created != topic_from(sides.theirs[id_]).created
    }
    if not ids:
        return sides.ours
    renamed = {}
    for row in sides.ours.values():
        topic = topic_from(row)
        id_, parent, *links = (ids.get(old, old) for old in (topic.id, topic.derived_from, *topic.links))
        new = msgspec.structs.replace(topic, id=id_, derived_from=parent, links=tuple(links))
        renamed[id_] = row if new == topic else new.as_dict()
    return renamed


def _merge_topic(sides: Sides[Json | None]) -> Json | None:
    """Merge one topic field by field; None if it is deleted."""
    if not sides.diverged:
        return sides.pick()
    base, ours, theirs = sides.map(lambda row: topic_from(row).as_dict() if row else {})
    if not ours or not theirs:
        # The ledger fills in a missing project id by itself, which is nobody's edit.
        kept = ours or theirs
        return kept if kept | {"project_id": ""} != base | {"project_id": ""} else None
    earlier, later = sorted((ours, theirs), key=lambda row: row["lastUpdated"])
    row: Json = {}
    for key in theirs | ours:
        values = Sides[Any](base.get(key), earlier.get(key), later.get(key))
        row[key] = values.pick() if base else values.theirs or earlier.get(key, values.theirs)
        if key in ("decisions", "links", "tags", "mergedFrom"):
            row[key] = merge_sets(values.base or [], values.ours, values.theirs)
    row["stints"] = with_stints(topic_from(later), topic_from(earlier).stints).as_dict()["stints"]
    if earlier["userTitle"] and not later["userTitle"]:
        row["title"] = earlier["title"]
    # Each machine's decisions keep their order, whatever its clock did. Times only interleave the two lists.
    kept, shared = row["decisions"], [each for each in earlier["decisions"] if each in later["decisions"]]
    own = (
        [each for each in side["decisions"] if each in kept and each not in shared]
        for side in (earlier, later)
    )
    row["decisions"] = [*shared, *heapq.merge(*own, key=lambda decision: decision["at"])]
    return row | {"tags": row["tags"][:MAX_TAGS], "lastUpdated": later["lastUpdated"]}
