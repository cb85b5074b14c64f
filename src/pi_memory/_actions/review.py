"""The verbs of review: list what waits for the user, and carry out their verdict.

What waits: a model's proposals, entries that two machines edited differently, team entries that read as
planted instructions, and entries that the repository contradicts.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from pi_memory._actions.caps import try_save_caps
from pi_memory._actions.entries import name_some, writing
from pi_memory._entries.history import Change, restore, tombstone
from pi_memory._entries.model import Entry, new_id
from pi_memory._entries.review import USERS_OWN, Proposal, masked_entry, why_unsafe
from pi_memory._entries.step import Step
from pi_memory._entries.team import ALLOW, HIDE, consent_id
from pi_memory._errors import PiMemoryError
from pi_memory._learning.news import Learned
from pi_memory._services import Caller, Services

Verdict = Literal["approve", "reject", "keep-both"]


def waiting(services: Services, caller: Caller) -> list[Proposal]:
    """All that waits for review. A model sees only its own project's."""
    found = [*_proposals(services), *_conflicts(services), *_from_team_file(services, caller)]
    taken = {proposal.id for proposal in found}
    found += [proposal for proposal in _stale(services, caller) if proposal.id not in taken]
    return [proposal for proposal in found if caller.is_user or proposal.entry.project_id in caller.scopes]


def disputes(services: Services, caller: Caller) -> list[Proposal]:
    """The proposals to change entries of the user's own that are seen from here. None reads as unsafe."""
    with suppress(PiMemoryError, OSError):  # `status` reports a queue that cannot be read
        waiting = services.review.waiting()
        held = [p for p in waiting if p.reason == USERS_OWN and p.entry.project_id in caller.scopes]
        return [
            proposal
            for proposal in _as_they_stand(services, held, caller.scopes)
            if proposal.targets and not (proposal.action == "replace" and why_unsafe(proposal.entry))
        ]
    return []


def unasked_disputes(services: Services, caller: Caller) -> list[Proposal]:
    """The disputes that the user has not been shown."""
    return [proposal for proposal in disputes(services, caller) if not services.review.was_asked(proposal)]


def drop_learned(services: Services, caller: Caller, learned: Learned) -> None:
    """Forget what a model wrote, and bring back the entries that it replaced."""
    caller.require_user("drop what was learned")
    with writing(services, caller, "dropped as new") as step:
        entry = step.get(learned.entry.id, caller.scopes)
        if not entry or entry.text != learned.entry.text:
            raise PiMemoryError(f"Entry {learned.entry.id} has just been changed. Look at it again.")
        earlier = {change.id: change.before for change in learned.replacements if restore(change.before)}
        if entry.id in earlier:
            step.revert(entry.id, entry, earlier.pop(entry.id))
            _refuse_from_now_on(step, replace(entry, id=new_id()))
        else:
            step.remove(entry, op="forget")
        for id_, state in earlier.items():
            if not step.get(id_, caller.scopes):
                step.revert(id_, None, state)


def _proposals(services: Services) -> list[Proposal]:
    return _as_they_stand(services, services.review.waiting(), services.store.scopes())


def _as_they_stand(services: Services, held: list[Proposal], scopes: Sequence[str]) -> list[Proposal]:
    """Proposals as they stand now: their targets may have been edited or removed since."""
    found = []
    live = services.store.lookup((entry.id for p in held for entry in p.targets), scopes) if held else {}
    for proposal in held:
        targets = [masked_entry(live[entry.id]) for entry in proposal.targets if entry.id in live]
        target = targets[0] if targets else None
        if proposal.action == "replace" and target:
            found.append(replace(proposal, other=target, also=tuple(targets[1:])))
        elif proposal.action == "replace":
            if not proposal.entry.done:
                found.append(replace(proposal, other=None, also=(), action="add"))
        elif proposal.action != "forget" or (target and target.text == proposal.entry.text):
            found.append(proposal)
    return found


def _conflicts(services: Services) -> list[Proposal]:
    """The sync conflicts that are not settled, and of which both versions are still live."""
    store, found = services.store, {}
    for change in store.history.conflicts():
        ids = [entry.id for entry in (restore(change.after), restore(change.before)) if entry]
        live = store.lookup(ids, store.scopes())
        if len(live) == 2:
            twin, (other,) = live.pop(change.id if change.id in live else ids[0]), live.values()
            reason = "two machines edited one entry, and both versions are live"
            found[change.id] = Proposal(
                id=change.id, action="conflict", entry=twin, other=other, reason=reason
            )
    return list(found.values())


def _from_team_file(services: Services, caller: Caller) -> list[Proposal]:
    """The team entries that read as planted instructions. They are never shown to a model."""
    held = (
        services.store.team_entries_waiting(caller.team_scope) if caller.team_scope and caller.is_user else {}
    )
    return [
        Proposal(id=entry.id, action="add", entry=masked_entry(entry), reason=reason, who="a teammate")
        for entry, reason in held.items()
    ]


def _decide_on_team_entry(step: Step, entry: Entry, verdict: Verdict) -> None:
    """Neither verdict changes the file: one lets these words through, and the other hides the entry."""
    if verdict == "reject":
        step.note(Change(id=entry.id, op=HIDE))
    elif live := step.get(entry.id, [entry.project_id]):
        step.note(Change(id=consent_id(live), op=ALLOW))


def _stale(services: Services, caller: Caller) -> list[Proposal]:
    """This project's entries that the last check marked."""
    store = services.store
    ids = store.stale.ids(caller.scopes)
    marked = store.stale.marked(store.lookup(ids, caller.scopes).values()) if ids else []
    shown = (masked_entry(entry) for entry in marked if entry.stale)
    return [Proposal(id=entry.id, action="stale", entry=entry, reason=entry.stale) for entry in shown]


def decide(services: Services, caller: Caller, id_: str, verdict: Verdict) -> Proposal:
    """Approve or reject one proposal, or keep both it and what it would replace. Only the user can.

    In a conflict, approving keeps both versions, and rejecting forgets the one of that id. Any verdict on a
    stale entry only takes its mark off.
    """
    if not caller.is_user:
        raise PiMemoryError("Only the user can review. Ask them to run `pi-memory review`.")
    with services.folder.lock():
        proposal = _find_proposal(waiting(services, caller), id_)
        if proposal.action == "stale":
            services.store.stale.dismiss(proposal.entry)
            try_save_caps(services, caller)
            return proposal
        if verdict == "keep-both" and proposal.action == "forget":
            raise PiMemoryError(f"{proposal.id} would only forget an entry. Approve or reject it.")
        services.review.note_decided(proposal)
        proposal = replace(proposal, other=None, also=()) if verdict == "keep-both" else proposal
        with writing(services, caller, f"review of {proposal.who or 'sync'}'s {proposal.action}") as step:
            if proposal.entry.team:
                _decide_on_team_entry(step, proposal.entry, verdict)
            elif verdict == "reject":
                _reject(step, proposal)
            else:
                _approve(services, step, proposal)
        if proposal.action != "conflict":
            services.review.keep([other for other in _proposals(services) if other.id != proposal.id])
    return proposal


def _find_proposal(proposals: list[Proposal], id_: str) -> Proposal:
    found = [p for p in proposals if p.id == id_] or [p for p in proposals if id_ and p.id.startswith(id_)]
    if len(found) == 1:
        return found[0]
    candidates = name_some([proposal.entry for proposal in found or proposals]) or "nothing"
    raise PiMemoryError(f"{id_[:40]!r} does not name one waiting change. Waiting: {candidates}.")


def _approve(services: Services, step: Step, proposal: Proposal) -> None:
    """An approved correction of the user's own entry is the user's word too, and so is protected."""
    entry, scopes = proposal.entry, services.store.scopes()
    if proposal.action == "conflict":
        step.note(Change(id=proposal.id, op="resolve"))
    elif proposal.action == "forget":
        if live := step.get(entry.id, scopes):
            step.remove(live, op="forget")
    elif proposal.other and (old := step.get(proposal.other.id, scopes)):
        if proposal.who != "agent":  # only an agent names the place, when it edits an entry
            entry = replace(entry, section=old.section, project_id=old.project_id)
        own = any(map(services.review.is_users_own, proposal.targets))
        saved = step.correct(old, replace(entry, user=own))
        for other in filter(None, (step.get(each.id, scopes) for each in proposal.also)):
            step.remove(other, replaced_by=saved.id)
    elif not step.repeat_of(entry.text, [entry.project_id], context=entry.context):
        step.add(entry)


def _reject(step: Step, proposal: Proposal) -> None:
    entry = proposal.entry
    if proposal.action == "conflict":
        step.remove(entry, op="forget")
    elif proposal.action != "forget" and not entry.done:  # a todo that stays open keeps its text
        _refuse_from_now_on(step, entry)


def _refuse_from_now_on(step: Step, entry: Entry) -> None:
    before = {"project_id": entry.project_id}
    step.note(Change(id=entry.id, op="reject", before=before, tombstone=tombstone(entry.text)))
