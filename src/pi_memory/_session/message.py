"""Put together one message for a model, no larger than its host lets through."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pi_memory._entries.model import Entry
from pi_memory._recall import render
from pi_memory._session.context import WITHDRAWN, digests_of


def compose(
    listings: Mapping[str, Sequence[Entry]],
    notes: Sequence[str],
    fits: Callable[[str], bool],
    withdrawn: Sequence[str] = (),
) -> tuple[str, dict[str, str]]:
    """The message and its `Marks.seen`. `listings` are entries by their title; `notes` go below them.

    What does not fit is left out whole and unmarked, so a later message may bring it. The notes come first
    in that, then the withdrawn ids, then the listings in order.
    """
    taken = {title: list(entries) for title, entries in listings.items()}
    taken_notes, ids = list(notes), list(withdrawn)

    def message() -> str:
        listed = (render.listing(title, entries) for title, entries in taken.items())
        return render.fenced(render.withdrawal(ids), *listed, *taken_notes)

    if not fits(message()):
        parts: list[list[Any]] = [taken_notes, ids, *taken.values()]
        offers = [(part, item) for part in parts for item in part]
        for part in parts:
            part.clear()
        for part, item in offers:
            part.append(item)
            if not fits(message()):
                part.pop()
    seen = digests_of(entry for entries in taken.values() for entry in entries)
    return message(), seen | dict.fromkeys(ids, WITHDRAWN)
