"""The verbs `history` and `undo`: look back through the changes, and take a step back."""

from collections.abc import Sequence

import msgspec

from pi_memory._actions import adopt
from pi_memory._actions.entries import find, visible_scopes, writing
from pi_memory._actions.hand_edits import look_for_hand_edits
from pi_memory._entries.history import HAND, Change, restore, scope_of
from pi_memory._entries.model import Actor, Entry
from pi_memory._entries.step import Step
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._workspace.files import LOCK_SECONDS


class Undone(msgspec.Struct, frozen=True):
    """What `undo` did: the step, why that had been made, and the changes that took it back."""

    step: str
    why: str
    changes: list[Change]
    kept: list[str]
    """The ids that were edited since, and so left as they are."""


def history(services: Services, caller: Caller, id_: str | None, *, latest: int = 0) -> list[Change]:
    """Every change, or those of one entry, topic or step; oldest first.

    Without an id, `latest` asks for only so many of the last changes, and none of the topic tracker's.
    """
    look_for_hand_edits(services, wait=LOCK_SECONDS)
    recorded = services.store.history
    changes = (
        recorded.changes_named(id_) if id_ else recorded.latest(latest) if latest else recorded.changes()
    )
    if not caller.is_user:
        changes = [c for c in changes if c.kind == "entry" and scope_of(c) in caller.scopes]
    if not id_:
        return changes
    fits = {key for change in changes for key in (change.id, change.step) if key.startswith(id_)}
    if id_ not in fits and len(fits) > 1:
        raise PiMemoryError(
            f"{id_[:40]!r} fits {len(fits)} ids: {', '.join(sorted(fits)[:5])}. Give more of it."
        )
    if not fits:
        find(services, caller, id_)  # an entry typed by hand has no history yet; anything else is refused
    wanted = {id_} if id_ in fits else fits
    return [change for change in changes if wanted & {change.id, change.step}]


def preview(services: Services, caller: Caller, step_id: str | None) -> list[Change]:
    """The changes that `undo` would take back. Raises as it does if there are none."""
    services.flush_topics()
    look_for_hand_edits(services, wait=LOCK_SECONDS)
    return _step_to_undo(services, caller, step_id)


def undo(services: Services, caller: Caller, step_id: str | None) -> Undone:
    """Take back the named step, or else this machine's last. What was edited since is kept.

    A model can undo only its own session's steps. A purge cannot be undone.
    """
    services.flush_topics()
    with services.store.history.one_step():
        services.store.notice_hand_edits()
        changes = _step_to_undo(services, caller, step_id)
        first = changes[0]
        if not caller.is_user and (Actor(first.who, first.session) != caller.actor or caller.settings.review):
            raise PiMemoryError("Only the user can undo that step.")
        entries = [change for change in changes if change.kind == "entry"]
        purged = any(change.op == "purge" for change in changes)
        with writing(services, caller, "undo", first.step) as step:
            kept = [
                c.id for c in _net_changes(entries) if purged or not _revert_change(services, caller, step, c)
            ]
        written = step.written + adopt.revert(services, caller, changes, first.step)
        if topics := [change for change in changes if change.kind not in ("entry", adopt.KIND)]:
            from pi_memory._topics.actions import revert

            written = written + revert(services.ledger, topics, caller.actor, first.step)
            kept += sorted({c.id for c in topics} - {c.id for c in written})
        if not written:
            # On record all the same, so that the next `undo` goes further back.
            services.store.history.record(caller.actor, "undo", [Change(id=first.id, op="keep")], first.step)
    if purged:
        raise PiMemoryError(
            "That was a purge, which cannot be undone. Undo again to take back the change before it."
        )
    return Undone(first.step, first.why, written, kept)


def _step_to_undo(services: Services, caller: Caller, step_id: str | None) -> list[Change]:
    """The changes of the named step, or of the last one made here that is not undone or automatic."""
    recorded = services.store.history
    if not step_id:
        if not (changes := recorded.last_own_step()):
            raise PiMemoryError("There is nothing to undo.")
        return changes
    if not (named := history(services, caller, step_id)):
        raise PiMemoryError(f"History holds no change to {step_id[:40]}.")
    if named[-1].step in recorded.undone_steps():
        raise PiMemoryError(f"Step {named[-1].step} has been undone already.")
    return recorded.step(named[-1].step)


def _net_changes(changes: Sequence[Change]) -> list[Change]:
    """One change for each id: from its first state in the step to its last."""
    net: dict[str, Change] = {}
    for change in changes:
        net[change.id] = msgspec.structs.replace(change, before=net.get(change.id, change).before)
    return list(net.values())


def _revert_change(services: Services, caller: Caller, step: Step, change: Change) -> bool:
    """Add the reverse of a change to the step. False if the entry has changed since."""
    if change.op not in ("add", "edit", "remove", "forget"):
        step.note(Change(id=change.id, op="keep"))  # lifts a rejection's tombstone
        return True
    before, after = restore(change.before), restore(change.after)
    if (change.before and not before) or (change.after and not after):
        return False  # purged since
    scopes = [entry.project_id for entry in (after, before) if entry]
    current = step.get(change.id, [*scopes, *visible_scopes(services, caller)])
    if current and current.typed and _meaning(current) != _meaning(after):
        # A twin of the bullet may have come by its id.
        twins = (entry for entry in services.store.entries(scopes) if _meaning(entry) == _meaning(after))
        current = next(twins, current) if after else None
    if _meaning(current) != _meaning(after):
        return False
    if (
        before
        and change.op == "forget"
        and not before.typed
        and step.repeat_of(before.text, scopes, context=before.context)
    ):
        return False  # saved again since
    if before and not after and change.who == HAND.who and _is_back(step, before):
        return False  # typed again since
    step.revert(change.id, current, change.before)
    return True


def _is_back(step: Step, removed: Entry) -> bool:
    """Whether a removed entry is live again. A typed bullet's twin under another heading has only its id."""
    scopes = [removed.project_id]
    if removed.typed:
        return bool(step.repeat_of(removed.text, scopes, ticked=True, context=removed.context))
    return bool(step.get(removed.id, scopes))


def _meaning(entry: Entry | None) -> object:
    """What must be equal for an entry to count as unchanged."""
    return entry and (mask(entry.text), entry.section, entry.project_id, entry.user, entry.done)
