"""File a session's turns under a topic, or take them out again. `Topic.stints` holds them as "1-4,7"."""

import re
from collections.abc import Collection, Iterable
from itertools import groupby

from msgspec.structs import replace

from pi_memory._topics.model import Stint, Topic

MAX_STINTS = 100
_RANGE = re.compile(r"(\d{1,6})(?:-(\d{1,6}))?")


def turns_in(stint: Stint) -> set[int]:
    """The numbers of a stint's turns."""
    ranges = _RANGE.findall(stint.turns)
    return {number for first, last in ranges for number in range(int(first), int(last or first) + 1)}


def with_turn(topic: Topic, session: str, number: int, since: int, until: int) -> Topic:
    """The topic with one more of a session's turns, which lasted from `since` to `until`."""
    return with_stints(topic, [Stint(session=session, turns=str(number), since=since, until=until)])


def with_stints(topic: Topic, more: Iterable[Stint]) -> Topic:
    """The topic with these stints too. Two of one session become one."""
    by_session = {stint.session: stint for stint in topic.stints}
    for new in more:
        old = by_session.get(new.session, new)
        by_session[new.session] = replace(
            old,
            turns=_as_ranges(turns_in(old) | turns_in(new)),
            since=min(old.since, new.since),
            until=max(old.until, new.until),
        )
    return replace(topic, stints=tuple(sorted(by_session.values(), key=lambda s: s.until))[-MAX_STINTS:])


def without_turn(topic: Topic, session: str, number: int) -> Topic:
    """The topic less one of a session's turns, and less the stint if that was its only one."""
    changed = (
        replace(stint, turns=_as_ranges(turns_in(stint) - {number})) if stint.session == session else stint
        for stint in topic.stints
    )
    return replace(topic, stints=tuple(stint for stint in changed if stint.turns))


def _as_ranges(numbers: Collection[int]) -> str:
    runs = (
        [number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda p: p[1] - p[0])
    )
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
