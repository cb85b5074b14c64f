"""What a model already has in its context, and what of that no longer holds."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from pi_memory._actions.caps import render_cap
from pi_memory._entries.model import Entry
from pi_memory._recall import render
from pi_memory._recall.cap import Cap
from pi_memory._services import Caller, Services

WITHDRAWN = ""
"""In place of a digest: the model was told that the entry no longer holds."""


class Marks(msgspec.Struct, omit_defaults=True):
    """What one injection held. Pi keeps it with the message, so it leaves the context when that does."""

    seen: dict[str, str] = {}
    """The digest of each entry, by id."""
    card: str = ""
    """The mark of the topic's card, if one went in."""
    cap: bool = False
    """It held the entries that the session's cap had missed."""
    disputes: dict[str, str] = {}
    """For each entry that it called disputed, by id, the id of the proposal; empty where that had ended."""


@dataclass(frozen=True)
class ModelContext:
    """What the host says its model has: the session's cap, and the injections still in its context."""

    cap: Cap
    marks: list[Marks]

    def digests(self) -> dict[str, str]:
        """For each entry that the model has, by id, the digest of the wording that it saw last."""
        known = dict(self.cap.seen)
        for marks in self.marks:
            known |= marks.seen
        return known

    def disputes(self) -> dict[str, str]:
        """The `Marks.disputes` of all its injections, the later ones winning."""
        return {id_: mark for marks in self.marks for id_, mark in marks.disputes.items()}


@dataclass(frozen=True)
class Corrections:
    """What a model must be told so that its context agrees with memory again."""

    changed: list[Entry]
    removed: list[str]
    """The ids of entries that were removed or ticked off."""
    added: list[Entry]
    completes_cap: bool
    """`added` holds what the session's cap had missed."""
    new_cap: Cap | None
    """Replaces the session's cap, which was another project's or held a purged entry."""
    in_context: frozenset[str]
    """The ids of all that the model has once it has been told."""


def digests_of(entries: Iterable[Entry]) -> dict[str, str]:
    """The `Marks.seen` of an injection that holds these entries."""
    return {entry.id: render.digest(entry) for entry in entries}


def find_corrections(services: Services, caller: Caller, context: ModelContext) -> Corrections:
    """Compare what the model has with what memory holds now."""
    store, cap, new_cap = services.store, context.cap, None
    forked_from_elsewhere = cap.scope not in (None, *caller.own_scopes)
    if forked_from_elsewhere:
        cap = new_cap = render_cap(services, caller)
    known = ModelContext(cap, context.marks).digests()

    stored = store.lookup(known, caller.scopes) if known else {}
    live = {entry.id: entry for entry in store.stale.marked(stored.values()) if not entry.done}
    changed = [entry for id_, entry in live.items() if render.digest(entry) != known[id_]]
    removed = [id_ for id_, digest in known.items() if id_ not in live and digest != WITHDRAWN]
    cap_incomplete = cap.missed and not any(marks.cap for marks in context.marks)
    # The entries of a file that cannot be read are out of sight, not withdrawn.
    if (removed or cap_incomplete) and store.problems(caller.scopes):
        removed, cap_incomplete = [], False

    gone_from_cap = cap.seen.keys() - live.keys()
    if gone_from_cap and any(purge.id in gone_from_cap for purge in store.history.purges()):
        new_cap = render_cap(services, caller)
        known |= new_cap.seen

    added: list[Entry] = []
    if removed or cap_incomplete:
        unseen = [id_ for id_ in render_cap(services, caller).seen if id_ not in known]
        added = store.stale.marked(store.lookup(unseen, caller.scopes).values())
        if not cap_incomplete:
            # A typed bullet that was reworded has a new id, so it comes as one removed and one added.
            added = [entry for entry in added if entry.typed][: len(removed)]
    in_context = frozenset([*known, *(entry.id for entry in added)])
    return Corrections(changed, removed, added, cap_incomplete, new_cap, in_context)
