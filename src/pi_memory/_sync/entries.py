"""Decide, id by id, which entries are live after a merge, and how each reads."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pi_memory._entries.history import Change, is_tombstone_of, restore, snapshot, tombstone
from pi_memory._entries.markdown import derived_id
from pi_memory._entries.model import Entry
from pi_memory._entries.purged import LINE_ID
from pi_memory._safety.secrets import mask
from pi_memory._sync.threeway import Sides

_REMOVALS = ("forget", "purge", "remove")


class MergedEntries(NamedTuple):
    """The result of merging the entries of two sides."""

    live: list[Entry]
    notes: list[Change]
    """What history is to record: conflicts, and the purge of a copy under another id."""
    purged: set[str]
    """The ids whose text is to be erased everywhere."""


class _UnsharedChanges:
    """The changes to entries that are in one side's history and not yet in the other's."""

    def __init__(self, changes: Iterable[Change]) -> None:
        self.changes = [change for change in changes if change.kind == "entry"]
        self.successors = {c.id: c.merged_into or c.replaced_by for c in self.changes if c.op == "remove"}
        """For each removed entry, the id of the one that was kept in its place, if any."""
        self._purged = {change.id for change in self.changes if change.op == "purge"}
        self._removed = {
            (change.id, _wording(before), _place(before), (change.before or {}).get("context"))
            for change in self.changes
            if change.op in _REMOVALS and (before := restore(change.before))
        }
        self._outdated = {
            (before.id, before.text)
            for change in self.changes
            if change.op in (*_REMOVALS, "edit") and (before := restore(change.before))
        }

    def brought_back(self, live: Entry) -> bool:
        """Whether this side removed the entry, and has it again all the same.

        The removal of some other version does not count: that one merely lost to an edit.
        """
        contexts = mask(live.context), None  # the first release records none
        versions = ((live.id, _wording(live), _place(live), context) for context in contexts)
        return live.id in self._purged or not self._removed.isdisjoint(versions)

    def moved_on_from(self, entry: Entry) -> bool:
        """Whether this side once had exactly this wording, and has since edited or removed it."""
        return (entry.id, entry.text) in self._outdated


def merge(
    sides: Sides[Sequence[Entry]], our_changes: Sequence[Change], their_changes: Sequence[Change]
) -> MergedEntries:
    """Merge the entries of both sides, given the changes that only our history has, and only theirs."""
    ours, theirs = _UnsharedChanges(our_changes), _UnsharedChanges(their_changes)
    notes: list[Change] = []
    purged_here = _ids_lost_to_purges(theirs, ours, sides, notes)
    purged_there = _ids_lost_to_purges(ours, theirs, Sides(sides.base, sides.theirs, sides.ours), notes)
    keyed = _by_key(sides)
    live: dict[tuple[str, str], Entry] = {}
    for key in {**keyed.theirs, **keyed.ours}:
        base, mine, other = (side.get(key) for side in keyed)
        kept = []
        if mine and other:
            kept = _merge_versions(base, mine, other, ours, theirs)
        elif mine and mine.id not in purged_here:
            kept = [mine] if _stays(base, mine, ours, theirs, joining=not sides.base) else []
        elif other and other.id not in purged_there:
            kept = [other] if _stays(base, other, theirs, ours, joining=not sides.base) else []
        if len(kept) > 1 and (base or not LINE_ID.fullmatch(kept[0].id)):
            before, after = map(snapshot, kept)
            why = "it was edited on two machines"
            notes.append(Change(id=kept[1].id, op="conflict", why=why, before=before, after=after))
        for entry in kept:
            if entry.typed and (entry.project_id, entry.id) in live:  # the same words under another heading
                entry = replace(entry, id=derived_id(*key))
            live[entry.project_id, entry.id] = entry
    return MergedEntries(list(live.values()), notes, purged_here | purged_there)


def _by_key(sides: Sides[Sequence[Entry]]) -> Sides[Mapping[tuple[str, str], Entry]]:
    """Key each side's entries by id, so that one is followed into another scope.

    An id that several scopes use is keyed with its scope. A text that is typed under several headings is
    keyed by its context, since such bullets get their ids from their order in the file.
    """
    shared = set()
    for side in sides:
        shared |= {id_ for id_, count in Counter(entry.id for entry in side).items() if count > 1}
    base, ours, theirs = sides.map(_typed_contexts)
    twins = {words for side in (base, ours, theirs) for words, contexts in side.items() if len(contexts) > 1}
    twins |= {words for words in (ours.keys() & theirs.keys()) - base.keys() if ours[words] != theirs[words]}

    def keyed(side: Sequence[Entry]) -> dict[tuple[str, str], Entry]:
        by_key, copies = {}, Counter[tuple[str, str, str]]()
        for entry in side:
            if entry.typed and (entry.project_id, entry.text) in twins:
                copies[meaning := (entry.project_id, entry.text, entry.context)] += 1
                by_key[derived_id(*meaning, copies[meaning]), ""] = entry
            else:
                by_key[entry.id, entry.project_id if entry.id in shared else ""] = entry
        return by_key

    return sides.map(keyed)


def _typed_contexts(side: Sequence[Entry]) -> dict[tuple[str, str], set[str]]:
    """The contexts in which each text is typed, by scope and text."""
    contexts: dict[tuple[str, str], set[str]] = {}
    for entry in side:
        if entry.typed:
            contexts.setdefault((entry.project_id, entry.text), set()).add(entry.context)
    return contexts


def _ids_lost_to_purges(
    purger: _UnsharedChanges, other: _UnsharedChanges, sides: Sides[Sequence[Entry]], notes: list[Change]
) -> set[str]:
    """The ids that the purges of `purger` remove from `sides.ours`.

    They include copies that the purging machine had not seen. A purge of each is added to `notes`.
    """
    shared, _, known = sides.map(lambda side: {entry.id for entry in side})
    purges = [change for change in purger.changes if change.op == "purge" and change.id not in known]
    ids = {purge.id for purge in purges}
    twins = {c.id for c in other.changes if c.op == "conflict" and str((c.before or {}).get("id")) in ids}
    for entry in sides.ours if purges else ():
        if entry.id in known:
            continue
        copy = entry.id in twins or any(is_tombstone_of(purge.tombstone, entry.text) for purge in purges)
        if not copy and entry.id not in shared and LINE_ID.fullmatch(entry.id):
            ids.discard(entry.id)
        elif copy and entry.id not in ids:
            ids.add(entry.id)
            why, stone = "a copy of a purged entry", tombstone(entry.text)
            before = {"id": entry.id, "project_id": entry.project_id}
            notes.append(Change(id=entry.id, op="purge", why=why, before=before, tombstone=stone))
    return ids


def _stays(
    base: Entry | None, entry: Entry, owner: _UnsharedChanges, other: _UnsharedChanges, *, joining: bool
) -> bool:
    """Whether an entry that only one side has stays. `owner` is that side's changes."""
    if owner.brought_back(entry):
        return True
    if other.successors.get(entry.id) in owner.successors:
        return True  # each side dropped a copy for the sake of one that the other dropped
    if not base:
        # A typed bullet's id is its text, so one that was not there at the last sync is a new bullet.
        return (entry.typed and not joining) or not other.moved_on_from(entry)
    return _wording(entry) != _wording(base) or _place(entry) != _place(base)


def _merge_versions(
    base: Entry | None,
    ours: Entry,
    theirs: Entry,
    our_changes: _UnsharedChanges,
    their_changes: _UnsharedChanges,
) -> list[Entry]:
    """Merge two versions of one entry.

    If both sides reworded it, theirs keeps the id, and ours becomes a second entry with a new id.
    """
    if ours == theirs:
        return [theirs]
    stale = [e for e, changes in ((ours, their_changes), (theirs, our_changes)) if changes.moved_on_from(e)]
    if not base and len(stale) == 1:
        base = stale[0]
    sides = Sides(base or replace(theirs, user=False, done=False), ours, theirs)
    if ours.text == theirs.text:
        words = (
            ours if (theirs.typed, theirs.timestamp) == (sides.base.typed, sides.base.timestamp) else theirs
        )
        user, done = sides.map(lambda entry: entry.user).pick(), sides.map(lambda entry: entry.done).pick()
        words = replace(words if base else theirs, user=user, done=done)
    elif base and not (wordings := sides.map(_wording)).diverged:
        words = ours if wordings.pick() == wordings.ours else theirs
    else:
        return [theirs, replace(ours, id=derived_id(ours.id, ours.text), typed=False, user=ours.protected)]
    scope, file = sides.map(lambda entry: (entry.project_id, entry.file)).pick()
    if sides.map(lambda entry: entry.project_id).pick() != scope:
        scope, file = ours.project_id, ours.file
    section, context = sides.map(lambda e: e.section).pick(), sides.map(lambda e: e.context).pick()
    return [replace(words, section=section, context=context, project_id=scope, file=file)]


def _wording(entry: Entry) -> tuple[str, bool, bool]:
    return entry.text, entry.user, entry.done


def _place(entry: Entry) -> tuple[str, str]:
    return entry.section, entry.project_id
