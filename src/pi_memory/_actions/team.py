"""The verbs of team memory: `trust`, `untrust`, `share` and `unshare`. All are the user's alone."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from pi_memory._actions.entries import find, writing
from pi_memory._entries import cue_gate, gate, team_file
from pi_memory._entries.cues import Cues
from pi_memory._entries.history import Change, versions
from pi_memory._entries.model import UNDATED, Entry, now
from pi_memory._entries.review import Outcome
from pi_memory._entries.step import Step
from pi_memory._entries.team import ALLOW, consent_id
from pi_memory._errors import PiMemoryError
from pi_memory._safety.planted import suspicion
from pi_memory._safety.secrets import REDACTED
from pi_memory._services import Caller, Services
from pi_memory._staleness.repository import Repository
from pi_memory._workspace.checkout import Checkout
from pi_memory._workspace.folder import TEAM_FOLDER

_NOT_TRUSTED = (
    f"This repository has team memory in {team_file.PATH}, which is not read until you run `pi-memory trust`."
)


class Shared(NamedTuple):
    """What sharing did with each entry."""

    outcomes: list[Outcome]
    warnings: list[str]


def is_undecided(services: Services, caller: Caller) -> bool:
    """Whether this checkout has a team file about which the user has not been asked."""
    checkout, trust = caller.project.checkout if caller.project else None, services.projects.trust
    if not checkout or not os.path.lexists(checkout.root / team_file.PATH):
        return False
    return not (trust.decision(checkout) or trust.is_memory_folder(checkout))


def trust_offer(services: Services, caller: Caller) -> list[str]:
    """A notice while the user is `is_undecided`."""
    return [f"{_NOT_TRUSTED} `pi-memory untrust` ends this notice."] if is_undecided(services, caller) else []


def team_notices(services: Services, caller: Caller) -> list[str]:
    """Why a trusted team file, or some of it, is not in use."""
    if not (scope := caller.team_scope):
        return []
    notices = services.store.team_problems(scope)
    if waiting := len(services.store.team_entries_waiting(scope)):
        notices.append(
            f"{waiting:,} of the entries in {team_file.PATH} may be planted instructions, and "
            f"{'is' if waiting == 1 else 'are'} not used. `pi-memory review` shows them."
        )
    return notices


def preview(services: Services, caller: Caller) -> list[Entry]:
    """The entries of the team file, trusted or not, for the user to judge."""
    return team_file.read(_checkout(services, caller).root)


def trust(services: Services, caller: Caller) -> Caller:
    """Start reading this repository's team file. Returns the caller as it now is, with the team's scope."""
    caller.require_user("trust a repository's team file")
    services.projects.trust.decide(checkout := _checkout(services, caller), "trusted")
    return dataclasses.replace(caller, project=services.projects.find(checkout.root))


def untrust(services: Services, caller: Caller) -> None:
    """Stop reading it, and stop offering to."""
    caller.require_user("untrust a repository's team file")
    services.projects.trust.decide(checkout := _checkout(services, caller), "declined")
    services.projects.find(checkout.root)  # which closes the scope


def share(services: Services, caller: Caller, ids: Sequence[str]) -> Shared:
    """Move entries and their cues into the team file, as one step. A file that this creates is trusted."""
    caller.require_user("share an entry. Suggest `pi-memory share ID` to them")
    checkout = _checkout(services, caller)
    if not caller.team_scope:
        if os.path.lexists(checkout.root / team_file.PATH):
            raise PiMemoryError(f"Nothing was shared. {_NOT_TRUSTED}")
        _find_all(services, caller, ids)  # a mistyped id must not bring trust about
        team_file.refuse_link(checkout.root / team_file.PATH)
        caller = trust(services, caller)
    with writing(services, caller, "share") as step:
        entries = _find_all(services, caller, ids)
        had = services.store.cues.of(entries)
        outcomes = [_share_one(step, entry, caller.team_scope) for entry in entries]
    cues = {
        outcome.entry: _masked(had[entry])
        for entry, outcome in zip(entries, outcomes, strict=True)
        if outcome.status == "saved" and entry in had
    }
    known = services.store.cues.of(cues)
    services.store.cues.put({entry: each for entry, each in cues.items() if known.get(entry) != each})
    warnings = [
        f"Entry {outcome.entry.id} will wait for each teammate's review, since {reason}."
        for outcome in outcomes
        if (reason := suspicion(outcome.entry.text))
    ]
    return Shared(outcomes, warnings + _ignored_by_git(checkout))


def unshare(services: Services, caller: Caller, ids: Sequence[str]) -> list[Entry]:
    """Move entries and their cues out of the team file, into this project's own memory."""
    caller.require_user("take an entry out of the team file")
    with writing(services, caller, "unshare") as step:
        moved = []
        for entry in _find_all(services, caller, ids):
            if not entry.team:
                raise PiMemoryError(f"Entry {entry.id} is not in the team file.")
            moved.append(step.move(entry, _as_own(services, entry, caller.scope)).id)
    return list(services.store.lookup(moved, [caller.scope]).values())


def _share_one(step: Step, entry: Entry, scope: str) -> Outcome:
    if entry.team:
        return Outcome("repeat", entry)
    masked = gate.clean(team_file.standalone_text(entry))
    if twin := step.repeat_of(masked.text, [scope]):
        step.remove(entry, merged_into=twin.id)
        return Outcome("repeat", twin)
    if step.get(entry.id, [scope]):
        raise PiMemoryError(
            f"{team_file.PATH} has entry {entry.id} in other words. Forget yours, or edit that."
        )
    dated = now() if entry.timestamp == UNDATED else entry.timestamp
    shared = replace(entry, text=masked.text, context="", user=False, typed=False, timestamp=dated)
    shared = step.move(entry, replace(shared, project_id=scope, file=team_file.PATH))
    if suspicion(shared.full_text):
        step.note(Change(id=consent_id(shared), op=ALLOW))  # the user has just chosen these words
    earlier = ("masked when it was saved",) * (masked.text.count(REDACTED) - len(masked.kinds))
    return Outcome("saved", shared, (*masked.kinds, *earlier))


def _as_own(services: Services, entry: Entry, scope: str) -> Entry:
    """What the user shared comes back as it was. A teammate's words do not become `[user]`."""
    own = replace(entry, project_id=scope, typed=False)
    for earlier in reversed(versions(services.store.history.changes_to([entry.id]))):
        if not earlier.team and team_file.standalone_text(earlier) == entry.full_text:
            return replace(own, text=earlier.text, context=earlier.context, user=earlier.protected)
    return own


def _find_all(services: Services, caller: Caller, ids: Sequence[str]) -> list[Entry]:
    entries = list(dict.fromkeys(find(services, caller, id_) for id_ in ids))
    for entry in entries:
        if entry.project_id not in caller.scopes:
            raise PiMemoryError(f"Entry {entry.id} is another project's. Run this in that project.")
    return entries


def _masked(cues: Cues) -> Cues:
    """Masking rules may have grown since the cues were stored."""
    clean = cue_gate.clean(cues.cues, cues.triggers)
    return replace(cues, cues=clean.cues, triggers=clean.triggers)


def _ignored_by_git(checkout: Checkout) -> list[str]:
    with suppress(PiMemoryError):
        if checkout.git and team_file.PATH in Repository(checkout.root).ignored([team_file.PATH]):
            return [f"Git ignores {team_file.PATH}, so no teammate will get it. Take it out of .gitignore."]
    return []


def _checkout(services: Services, caller: Caller) -> Checkout:
    if not (caller.project and (checkout := caller.project.checkout)):
        raise PiMemoryError("The home folder has no team memory. Go to a repository.")
    if services.projects.trust.is_memory_folder(checkout):
        raise PiMemoryError(f"{TEAM_FOLDER} here is your own memory folder, so it cannot be the team's too.")
    return checkout
