"""Tell which entries were removed, changed or added between two states of some Markdown files."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from pi_memory._entries.history import Snapshot

_MAX_REWORDINGS = 50
_MIN_LIKENESS = 0.6
_COMPARED_CHARS = 300


class Difference(NamedTuple):
    """One entry before and after. None stands for no entry."""

    before: Snapshot | None
    after: Snapshot | None


def meaning(entry: Snapshot | None) -> Hashable:
    """All that makes two states of an entry differ. Its file, and the lines around it, do not."""
    fields = "text", "section", "project_id", "user", "done"
    return tuple(entry.get(field) for field in fields) if entry else None


def compare(old: Sequence[Snapshot], new: Sequence[Snapshot]) -> list[Difference]:
    """The entries that differ. One that merely moved to another file of its scope does not."""
    pairs: list[Difference] = []
    keys: tuple[Callable[[Snapshot], Hashable], ...] = (
        # One text typed under two headings has its ids from the order in the file.
        lambda entry: (entry["typed"] or entry["id"], entry.get("context"), meaning(entry)),
        lambda entry: (entry["id"], meaning(entry)),
        lambda entry: (entry["id"], entry["project_id"]),
        lambda entry: (entry["text"], entry["project_id"]),
        lambda entry: (entry["text"], entry["typed"] or entry["id"]),  # moved to another scope
    )
    in_file_order = old, new
    for key in keys:
        old, new = _pair_off(old, new, key, pairs)
    rewordings = _rewordings(old, new, _positions(in_file_order, pairs)) if old and new else []
    if rewordings:
        old, new = [], [entry for entry in new if all(entry is not pair.after for pair in rewordings)]
    return [
        *(pair for pair in (*pairs, *rewordings) if meaning(pair.before) != meaning(pair.after)),
        *(Difference(entry, None) for entry in old),
        *(Difference(None, entry) for entry in new),
    ]


def _pair_off(
    old: Sequence[Snapshot],
    new: Sequence[Snapshot],
    key: Callable[[Snapshot], Hashable],
    pairs: list[Difference],
) -> tuple[list[Snapshot], list[Snapshot]]:
    """Add to `pairs` the old and new entries that have the same key, and return the others."""
    unpaired: defaultdict[Hashable, list[Snapshot]] = defaultdict(list)
    for entry in new:
        unpaired[key(entry)].append(entry)
    left = []
    for entry in old:
        if candidates := unpaired.get(key(entry)):
            pairs.append(Difference(entry, candidates.pop()))
        else:
            left.append(entry)
    return left, [entry for entries in unpaired.values() for entry in entries]


def _positions(sides: Sequence[Sequence[Snapshot]], pairs: Sequence[Difference]) -> dict[int, Hashable]:
    """Where each entry stands, by its `id()`: its file, its section and the last paired entry above it."""
    pair_of = {id(entry): number for number, pair in enumerate(pairs) for entry in pair}
    positions: dict[int, Hashable] = {}
    for side in sides:
        above: dict[str, int] = {}
        for entry in side:
            positions[id(entry)] = entry["file"], entry["section"], above.get(entry["file"])
            if id(entry) in pair_of:
                above[entry["file"]] = pair_of[id(entry)]
    return positions


def _rewordings(
    gone: Sequence[Snapshot], added: Sequence[Snapshot], positions: Mapping[int, Hashable]
) -> list[Difference]:
    """For each entry that is gone, a like bullet without a comment in its place; nothing unless each has one.

    Such a bullet's id comes from its text, so rewording it looks like a removal and an addition. Where
    entries were really removed too, likeness is not trusted: it could hide one more removal.
    """
    candidates = [entry for entry in added if entry["typed"]]
    if not len(gone) <= len(candidates) <= _MAX_REWORDINGS:
        return []
    pairs = []
    for entry in gone:
        in_place = (at for at, other in enumerate(candidates) if positions[id(other)] == positions[id(entry)])
        likeness, at = max(((_likeness(entry, candidates[at]), at) for at in in_place), default=(0, 0))
        if likeness < _MIN_LIKENESS:
            return []
        pairs.append(Difference(entry, candidates.pop(at)))
    return pairs


def _likeness(one: Snapshot, other: Snapshot) -> float:
    return SequenceMatcher(
        None, one["text"][:_COMPARED_CHARS], other["text"][:_COMPARED_CHARS], False
    ).ratio()
