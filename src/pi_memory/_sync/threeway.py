"""Three-way merges of a value, a set and a sequence.

A tie goes to the remote's version, because other machines may already have it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")
H = TypeVar("H", bound=Hashable)


class Sides(NamedTuple, Generic[T]):
    """One thing as it was at the last sync, as it is here, and as it is on the remote."""

    base: T
    ours: T
    theirs: T

    def map(self, change: Callable[[T], U]) -> "Sides[U]":
        """Apply a function to each of the three versions."""
        return Sides(change(self.base), change(self.ours), change(self.theirs))

    def pick(self) -> T:
        """The version of the side that changed it; the remote's if both did."""
        return self.ours if self.theirs == self.base else self.theirs

    @property
    def diverged(self) -> bool:
        """Both sides changed it, and not in the same way."""
        return self.base != self.ours != self.theirs != self.base


def merge_sets(base: Sequence[T], ours: Sequence[T], theirs: Sequence[T]) -> list[T]:
    """The items that either side added, and those that neither side removed."""
    kept = [item for item in theirs if item in ours or item not in base]
    return kept + [item for item in ours if item not in theirs and item not in base]


def merge_sequences(sides: Sides[Sequence[H]], blank: H) -> list[H]:
    """A sequence with the insertions and deletions of both sides. Where both inserted, both stay."""
    (our_kept, our_new), (their_kept, their_new) = (
        _kept_and_inserted(sides.base, side) for side in sides[1:]
    )
    out: list[H] = []
    for at in range(len(sides.base) + 1):
        out += _merge_insertions(our_new[at], their_new[at], blank)
        if at in our_kept and at in their_kept:
            out.append(sides.base[at])
    return out


def _kept_and_inserted(
    base: Sequence[H], side: Sequence[H]
) -> tuple[set[int], defaultdict[int, Sequence[H]]]:
    """The places in `base` that `side` kept, and what it inserted before each place."""
    kept: set[int] = set()
    new: defaultdict[int, Sequence[H]] = defaultdict(tuple)
    for tag, start, end, first, last in SequenceMatcher(None, base, side).get_opcodes():
        if tag == "equal":
            kept.update(range(start, end))
        else:
            new[end] = side[first:last]
    return kept, new


def _merge_insertions(ours: Sequence[H], theirs: Sequence[H], blank: H) -> Sequence[H]:
    """Combine what both sides inserted at one place: theirs, plus each run that only ours has.

    A run goes after the neighbour that it had on our side. Blank lines are too alike to align by.
    """
    if not ours or not theirs:
        return ours or theirs
    here, there = ([at for at, item in enumerate(side) if item != blank] for side in (ours, theirs))
    if not here or not there:
        return ours if here else theirs
    matcher = SequenceMatcher(None, [theirs[at] for at in there], [ours[at] for at in here])
    out: list[H] = []
    done = 0
    for tag, _, end, first, last in matcher.get_opcodes():
        if tag in ("insert", "replace"):
            upto = there[end - 1] + 1 if end else 0
            run = ours[here[first - 1] + 1 if first else 0 : here[last - 1] + 1]
            gap = run[0] == blank and upto > 0 and tag == "insert"
            out += [*theirs[done:upto], *run[0 if gap else run.index(ours[here[first]]) :]]
            done = upto
    return [*out, *theirs[done:]]
