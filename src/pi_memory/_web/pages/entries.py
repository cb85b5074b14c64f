"""The Entries page: a project's entries, how many of them a session starts with, and one entry opened."""

from collections.abc import Sequence
from typing import NamedTuple

from pi_memory._actions import browse, caps, cues, entries, recall, team, undo
from pi_memory._actions.receipts import Receipt
from pi_memory._actions.switch import why_off
from pi_memory._entries.history import Change, restore
from pi_memory._entries.model import SECTIONS, Entry, section_named
from pi_memory._entries.review import Outcome
from pi_memory._errors import PiMemoryError
from pi_memory._recall.render import brief
from pi_memory._web.request import PageRequest, Shown
from pi_memory._wording.entries import count
from pi_memory._workspace.folder import GLOBAL

_LAST_PAGE = 100_000
_NEAREST = 5
_CHANGES_SHOWN = 30
_DEEDS = {"add": "Saved", "remove": "Removed", "forget": "Forgotten", "conflict": "Edited on two machines"}


class _PastChange(NamedTuple):
    """One line of an entry's history."""

    change: Change
    deed: str
    earlier_text: str
    """Empty unless the change reworded it."""


def show(request: PageRequest) -> Shown:
    """One page of the entries that the filters select."""
    services, caller = request.services, request.caller
    cap, view = caps.render_cap(services, caller), request.text("view")
    section = section_named(request.text("section"))
    places = {"project": caller.own_scopes, "global": [GLOBAL], "team": [caller.team_scope]}
    scopes = places.get(request.text("place"), caller.scopes)
    selection = browse.Selection(
        scopes,
        [section] if section else SECTIONS,
        request.text("q").strip(),
        done=view == "done",
        leave_out=frozenset(cap.seen if view == "left-out" else ()),
    )
    number = request.number("page", 1, _LAST_PAGE)
    found, counts = browse.page(services, selection, number), browse.count_open(services, scopes)
    notices = [why_off(services, caller), *services.store.problems(caller.scopes)]
    return {
        "found": found,
        "nearest": [] if found.entries or view or number > 1 else _nearest(request, selection),
        "number": number,
        "query": selection.query,
        "counts": counts,
        "total": (counts if scopes == caller.scopes else browse.count_open(services, caller.scopes)).total(),
        "cap": cap,
        "notices": list(filter(None, [*notices, *team.trust_offer(services, caller)])),
        "opened": _opened(request),
    }


def add(request: PageRequest, _: Receipt) -> str:
    """Save a new entry."""
    section, scope = request.text("section"), request.text("scope")
    saved = entries.remember(
        request.services, request.caller, request.text("text"), section=section, scope=scope
    )
    return _said("Remembered" if saved.status == "saved" else "Already in memory:", saved)


def edit(request: PageRequest, _: Receipt) -> str:
    """Save an entry's form, unless the entry has changed since that was shown."""
    saved = entries.edit(
        request.services,
        request.caller,
        request.text("id"),
        request.fields.get("text"),
        section=request.text("section"),
        scope=request.text("scope"),
        version=request.text("version"),
    )
    return _said("Saved" if saved.status == "saved" else "Nothing changed in", saved)


def change(request: PageRequest, _: Receipt) -> str:
    """Do one thing to all the chosen entries."""
    services, caller = request.services, request.caller
    if not (ids := request.fields.getlist("id")):
        raise PiMemoryError("Select some entries first.")
    match request.text("how"):
        case "forget":
            forgotten = [outcome.entry for outcome in entries.forget_many(services, caller, ids)]
            hidden = " What is the team's is only hidden from you." if any(e.team for e in forgotten) else ""
            return f"Forgot {named(forgotten)}.{hidden}"
        case "share":
            shared = team.share(services, caller, ids)
            said = f"Shared {named([each.entry for each in shared.outcomes])}. Commit .pi-memory/ to send it."
            return " ".join([said, *shared.warnings])
        case "unshare":
            return f"Took {named(team.unshare(services, caller, ids))} out of the team's file."
        case "tick" | "reopen" as how:
            changed = entries.edit_many(services, caller, ids, done=how == "tick")
            return f"{'Ticked off' if how == 'tick' else 'Reopened'} {named([c.entry for c in changed])}."
        case "global" | "project" as scope:
            changed = entries.edit_many(services, caller, ids, scope=scope)
            place = caller.project.name if caller.project and scope == "project" else "all projects"
        case "":
            raise PiMemoryError("Say what to do with the entries.")
        case place:
            changed = entries.edit_many(services, caller, ids, section=place)
    return f"Moved {named([each.entry for each in changed])} to {place}."


def named(some: Sequence[Entry]) -> str:
    """One entry by its first words, and several by their number."""
    return f"“{brief(some[0].full_text, 60)}”" if len(some) == 1 else count(len(some), "entry", "entries")


def _said(deed: str, outcome: Outcome) -> str:
    masked = f" Masked {count(len(outcome.masked), 'secret')}." if outcome.masked else ""
    return f"{deed} {named([outcome.entry])}.{masked}"


def _nearest(request: PageRequest, selection: browse.Selection) -> list[Entry]:
    """What recall finds for a search that no entry holds letter for letter."""
    if not selection.query:
        return []
    found = recall.recall(request.services, request.caller, selection.query, limit=_NEAREST, wait=False)
    near = (match.entry for match in found)
    return [e for e in near if e.project_id in selection.scopes and e.section in selection.sections]


def _opened(request: PageRequest) -> Shown | None:
    """The entry in the side panel. None once it has been forgotten."""
    services, caller = request.services, request.caller
    if id_ := request.text("open"):
        for entry in services.store.stale.marked(services.store.lookup([id_], caller.scopes).values()):
            changes = undo.history(services, caller, id_)
            return {
                "entry": entry,
                "cues": cues.show_cues(services, caller, id_),
                "origin": next((each for each in changes if each.op == "add"), None),
                "history": [_described(each) for each in reversed(changes[-_CHANGES_SHOWN:])],
                "earlier": max(len(changes) - _CHANGES_SHOWN, 0),
            }
    return None


def _described(change: Change) -> _PastChange:
    old, new = restore(change.before), restore(change.after)
    if change.op != "edit" or not (old and new):
        return _PastChange(change, "Undo" if change.undoes else _DEEDS.get(change.op, "Reviewed"), "")
    place = "the team" if new.team else "this project" if new.project_id else "all projects"
    deeds = {
        "reworded": old.text != new.text,
        f"moved to {new.section}": old.section != new.section,
        f"moved to {place}": old.project_id != new.project_id,
        "ticked off" if new.done else "reopened": old.done != new.done,
    }
    deed = ", ".join(name for name, happened in deeds.items() if happened) or "confirmed"
    deed = f"Undo: {deed}" if change.undoes else deed[0].upper() + deed[1:]
    return _PastChange(change, deed, old.text if old.text != new.text else "")
