"""Lay topics out for a drawing: one a row, each below the one that it grew out of, with arcs for links."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pi_memory._topics.model import Topic

_ROW = 48
"""In pixels. The style sheet gives the rows beside the drawing the same height."""
_INDENT, _MARGIN, _DEEPEST = 22, 34, 4


class Node(NamedTuple):
    """A topic, and where its dot is."""

    topic: Topic
    x: int
    y: int


class Drawing(NamedTuple):
    """The dots from top to bottom, and the lines between them as SVG paths."""

    nodes: list[Node]
    descents: list[str]
    links: list[str]
    width: int
    height: int


def draw(topics: Sequence[Topic]) -> Drawing:
    """Families come in the order of their first topics, and children in the order of their birth."""
    nodes = _place(topics)
    descents, links = [], []
    for topic, x, y in nodes.values():
        if (parent := nodes.get(topic.derived_from)) and parent.y < y:
            descents.append(f"M{parent.x} {parent.y}V{y - 14}Q{parent.x} {y} {min(parent.x + 14, x)} {y}H{x}")
        for other in filter(None, map(nodes.get, topic.links)):
            if other.y > y or topic.id not in other.topic.links:
                links.append(f"M{x} {y}C0 {y} 0 {other.y} {other.x} {other.y}")
    width = max((node.x for node in nodes.values()), default=0) + 16
    return Drawing(list(nodes.values()), descents, links, width, _ROW * len(nodes))


def family(topic: Topic, topics: Mapping[str, Topic], most: int) -> list[Topic]:
    """A topic, and those that lineage and links lead to from it, the nearest first."""
    neighbours = defaultdict[str, list[str]](list)
    for each in topics.values():
        for other in filter(topics.__contains__, (each.derived_from, *each.links)):
            neighbours[each.id].append(other)
            neighbours[other].append(each.id)
    found = [topic.id]
    for id_ in found:  # which grows meanwhile
        if len(found) < most:
            found += [other for other in dict.fromkeys(neighbours[id_]) if other not in found]
    return [topics[id_] for id_ in found[:most]]


def _place(topics: Sequence[Topic]) -> dict[str, Node]:
    ids, nodes = {topic.id for topic in topics}, dict[str, Node]()
    newest_first = sorted(topics, key=lambda topic: -topic.created)
    # Roots come first; whatever is left after them sits on a loop, which a hand or a sync can make.
    for root in sorted(topics, key=lambda topic: topic.derived_from in ids):
        stack = [(root, 0)]
        while stack:
            topic, depth = stack.pop()
            if topic.id not in nodes:
                x, y = _MARGIN + _INDENT * min(depth, _DEEPEST), _ROW * len(nodes) + _ROW // 2
                nodes[topic.id] = Node(topic, x, y)
                stack += [(child, depth + 1) for child in newest_first if child.derived_from == topic.id]
    return nodes
