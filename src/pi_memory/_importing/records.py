"""Read memory that is kept as JSON: the MCP memory server's graph, mem0's memories, and rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from pi_memory._entries.outline import joined, label
from pi_memory._importing.found import FoundFact, LeftOut, Reading, timestamp_of

_LISTS_OF_RECORDS = ("results", "memories", "entities", "relations")
_RELATION_FIELDS = (
    ("from", "relationType", "to"),
    ("source", "relationship", "target"),
    ("source", "relationship", "destination"),
)
_LINES_TRIED = 20
_DEEPEST_NESTING = 8

_Placed = tuple[str, object]
"""A record and its place in the file."""


def read_records(text: str) -> Reading | None:
    """The facts of a graph or of mem0's memories, as one JSON value or one a line. None for other text."""
    records = _in_one_value(text) or _one_a_line(text)
    if not any(isinstance(record, dict) and _facts_of(record, "") for _, record in records):
        return None
    reading = Reading()
    owners = {str(record.get("user_id")) for _, record in records if isinstance(record, dict)} - {"None"}
    for place, record in records:
        if isinstance(record, dict) and (facts := _facts_of(record, place)):
            if len(owners) > 1 and record.get("user_id"):  # "Likes tea" must then say who does
                facts[0].context = label(f"About {record['user_id']}")
            reading.facts += facts
        else:
            reading.left_out.append(LeftOut(place, "not a memory, an entity or a relation in JSON"))
    return reading


def is_record(line: str) -> bool:
    """Whether a line of JSON is a memory, an entity or a relation."""
    return isinstance(record := _decoded(line), dict) and bool(_facts_of(record, ""))


def read_json_rules(text: str) -> Reading | None:
    """A rules file in JSON: each value is a fact, under the keys that lead to it. None if it is not JSON."""
    rules = _decoded(text)
    return Reading(list(_rules(rules, ()))) if isinstance(rules, dict | list) else None


def _rules(value: object, keys: tuple[str, ...]) -> Iterator[FoundFact]:
    place, context = f"key {'.'.join(keys)[:80]}", joined(*map(label, keys))
    if isinstance(value, dict) and len(keys) < _DEEPEST_NESTING:
        for key, inner in value.items():
            if isinstance(inner, dict | list):
                yield from _rules(inner, (*keys, key))
            else:
                yield FoundFact(place=place, text=f"{key}: {_words(inner)}", context=context)
    else:
        # An object in a list, such as {"rule": …, "severity": …}, is one thing, and stays whole.
        for item in value if isinstance(value, list) else [value]:
            pairs = item.items() if isinstance(item, dict) else ()
            text = "; ".join(f"{key}: {_words(inner)}" for key, inner in pairs) or _words(item)
            yield FoundFact(place=place, text=text, context=context)


def _facts_of(record: dict[str, Any], place: str) -> list[FoundFact]:
    timestamp = timestamp_of(record.get("updated_at") or record.get("created_at") or record.get("createdAt"))
    if isinstance(name := record.get("name"), str) and {"entityType", "observations"} & record.keys():
        entity = f"{name} ({kind})" if (kind := record.get("entityType")) else name
        observations = record.get("observations") or []
        return [
            FoundFact(place=place, text=_words(observation), context=label(entity), timestamp=timestamp)
            for observation in (observations if isinstance(observations, list) else [observations])
        ] or [FoundFact(place=place, text=entity, timestamp=timestamp)]
    for fields in _RELATION_FIELDS:
        if all(isinstance(record.get(field), str) for field in fields):
            subject, relation, target = (record[field] for field in fields)
            text = f"{subject} {relation.replace('_', ' ')} {target}"
            return [FoundFact(place=place, text=text, timestamp=timestamp)]
    # OpenMemory, mem0's local server, calls the text "content".
    memory = record.get("memory") or ("id" in record and "state" in record and record.get("content"))
    if isinstance(memory, str) and record.get("state", "active") == "active":
        return [FoundFact(place=place, text=memory, timestamp=timestamp)]
    return []


def _in_one_value(text: str) -> list[_Placed]:
    value = _decoded(text)
    if isinstance(value, dict):
        lists = [value[name] for name in _LISTS_OF_RECORDS if isinstance(value.get(name), list)]
        value = [record for records in lists for record in records] if lists else [value]
    return [(f"record {n}", record) for n, record in enumerate(value, 1)] if isinstance(value, list) else []


def _one_a_line(text: str) -> list[_Placed]:
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    if not any(is_record(line) for _, line in lines[:_LINES_TRIED]):
        return []
    return [(f"line {number}", _decoded(line)) for number, line in lines]


def _decoded(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return None


def _words(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
