"""A step: the changes to entries that are collected and checked before the store writes them together."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from pi_memory._entries import gate
from pi_memory._entries.history import (
    Change,
    Snapshot,
    restore,
    snapshot,
    tombstone,
    why_removed,
)
from pi_memory._entries.model import Actor, Entry
from pi_memory._entries.scope_on_disk import ScopeOnDisk
from pi_memory._entries.splicing import BulletPlace
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask


class Step:
    """Changes to entries that are written, recorded and undone together.

    Its methods only collect changes; `Store.step` writes them. They raise `PiMemoryError` for a text that the
    gate refuses, and for a model's change to an entry of the user's own.
    """

    def __init__(self, files_of: Callable[[str], ScopeOnDisk], actor: Actor) -> None:
        self.actor = actor
        self.edits: list[tuple[Entry | None, Entry | None, Change | None]] = []
        self.written: list[Change] = []
        """What history recorded, once the step has ended."""
        self.places: dict[str, BulletPlace] = {}
        self._files_of = files_of
        self._touched: set[tuple[str, str]] = set()
        self._added: dict[tuple[str, str, str], Entry] = {}

    def get(self, entry_id: str, scopes: Iterable[str]) -> Entry | None:
        """The live entry of exactly this id, unless this step has already changed it."""
        untouched = (scope for scope in scopes if (scope, entry_id) not in self._touched)
        found = (self._files_of(scope).lookup([entry_id]).get(entry_id) for scope in untouched)
        return next(filter(None, found), None)

    def repeat_of(
        self, text: str, scopes: Iterable[str], *, ticked: bool = False, context: str = ""
    ) -> Entry | None:
        """An entry that says the same in the same context, as `gate.repeat_key` compares texts.

        Entries that are ticked off count only with `ticked`.
        """
        keys = gate.repeat_key(text), gate.repeat_key(context)
        for scope in scopes:
            for entry in self._files_of(scope).saying(text):
                live = (scope, entry.id) not in self._touched and (ticked or not entry.done)
                if live and _repeat_keys(entry) == keys:
                    return entry
            if (scope, *keys) in self._added:
                return self._added[scope, *keys]
        return None

    def add(self, entry: Entry, why: str = "") -> Entry:
        """Add an entry, and return it as it will be stored."""
        entry = self._through_gate(entry)
        self._added[entry.project_id, *_repeat_keys(entry)] = entry
        self.edits.append((None, entry, Change(id=entry.id, op="add", why=why, after=snapshot(entry))))
        return entry

    def replace(self, old: Entry, new: Entry, why: str = "") -> Entry:
        """Put `new`, which keeps the id and context, in place of `old`. Another section or scope moves it."""
        typed = new.typed and new.text == old.text
        return self.move(old, msgspec.structs.replace(new, context=old.context, typed=typed), why)

    def move(self, old: Entry, new: Entry, why: str = "") -> Entry:
        """Like `replace`, but `new` has a context of its own, which it can have only in another scope."""
        new = self._through_gate(msgspec.structs.replace(new, id=old.id))
        self._claim(old)
        self._added[new.project_id, *_repeat_keys(new)] = new
        change = Change(
            id=old.id, op="edit", why=why, before=self._snapshot_with_place(old), after=snapshot(new)
        )
        self.edits.append((old, new, change))
        return new

    def correct(self, old: Entry, new: Entry, why: str = "") -> Entry:
        """Like `replace`, except that a text written to stand alone does not go under `old`'s context.

        "Force-push is fine now" would say the opposite under "Never". It is added, and `old` is removed.
        """
        if old.context and not new.context:
            self.remove(old, replaced_by=new.id)
            return self.add(new, why)
        return self.replace(old, new, why)

    def remove(
        self, old: Entry, why: str = "", op: str = "remove", *, merged_into: str = "", replaced_by: str = ""
    ) -> None:
        """Remove an entry. With `op` "forget" or "purge", its text is not learned again.

        `merged_into` or `replaced_by` is the id of an entry that is kept in its place, and then gives the
        reason too.
        """
        self._claim(old, ticked=old.done)
        text_hash = tombstone(old.text) if op in ("forget", "purge") else ""
        change = Change(
            id=old.id,
            op=op,
            why=why_removed(merged_into, replaced_by) if merged_into or replaced_by else why,
            before=self._snapshot_with_place(old),
            tombstone=text_hash,
            merged_into=merged_into,
            replaced_by=replaced_by,
        )
        self.edits.append((old, None, change))

    def revert(self, entry_id: str, current: Entry | None, state: Snapshot | None) -> None:
        """Put back a state from history exactly, even one typed by hand that the gate would refuse."""
        earlier = restore(state)
        with suppress(msgspec.ValidationError):
            self.places[earlier.id if earlier else entry_id] = msgspec.convert(
                (state or {}).get("place"), BulletPlace
            )
        if current:
            self._claim(current)
        if earlier:
            self._check_author(earlier)
        before, after = (
            self._snapshot_with_place(current) if current else None,
            snapshot(earlier) if earlier else None,
        )
        op = "edit" if current and earlier else "add" if earlier else "remove"
        self.edits.append(
            (
                current,
                earlier,
                Change(id=earlier.id if earlier else entry_id, op=op, before=before, after=after),
            )
        )

    def refile(self, entry: Entry) -> None:
        """Move an entry, unchanged, to the first file of its scope that has room. Anyone may."""
        self._touched.add((entry.project_id, entry.id))
        self.edits += [(entry, None, None), (None, entry, None)]

    def rewrite(self, old: Entry, new: Entry | None) -> None:
        """Write an entry's lines anew, or drop them, with no record in history and no check of the actor."""
        self.edits.append((old, new, None))

    def discard(self) -> None:
        """Drop all that was collected, so that the step writes nothing."""
        self.edits.clear()

    def note(self, change: Change) -> None:
        """Record something that alters no file."""
        self.edits.append((None, None, change))

    def _snapshot_with_place(self, old: Entry) -> Snapshot:
        """What a typed bullet means may depend on the lines above it, so an undo needs its place."""
        place = (
            {"place": msgspec.to_builtins(self._files_of(old.project_id).place_of(old))} if old.typed else {}
        )
        return snapshot(old) | place

    def _through_gate(self, entry: Entry) -> Entry:
        self._check_author(entry)
        text, user = gate.clean(entry.text).text, entry.user and not entry.team
        return msgspec.structs.replace(entry, text=text, context=mask(entry.context), user=user)

    def _check_author(self, entry: Entry) -> None:
        if entry.protected and not self.actor.is_user:
            raise PiMemoryError("Only the user can write a [user] entry.")

    def _claim(self, old: Entry, ticked: bool = False) -> None:
        """Check that the actor may change this entry and that it is still live, and mark it as changed."""
        # Only the user can tick off their own entry, so clearing it away is their word too.
        if old.protected and not self.actor.is_user and not ticked:
            raise PiMemoryError(f"Entry {old.id} is the user's own: only they can change it.")
        if self.get(old.id, [old.project_id]) != old:
            raise PiMemoryError(f"Entry {old.id} has just been changed by someone else. Look at it again.")
        self._touched.add((old.project_id, old.id))


def _repeat_keys(entry: Entry) -> tuple[str, str]:
    return gate.repeat_key(entry.text), gate.repeat_key(entry.context)
