"""The verb `check`, and its run in the background: mark the entries that the repository contradicts."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pi_memory._actions.caps import try_save_caps
from pi_memory._actions.entries import list_entries
from pi_memory._entries import team_file
from pi_memory._entries.model import Entry
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._staleness.repository import Repository
from pi_memory._staleness.verdict import stale_reasons
from pi_memory._workspace import files
from pi_memory._workspace.checkout import Checkout, checkout_at
from pi_memory._workspace.state import digest

MOST_ENTRIES_IN_BACKGROUND = 20_000
_JOB = "Checking entries against the repository"
_CHECKOUTS_KEPT = 1000
_SHALLOW = (
    "This clone is shallow, so what was removed before its first commit is not noticed. "
    "`git fetch --unshallow` gets the rest."
)


class Checked(NamedTuple):
    """What a check found."""

    stale: list[Entry]
    warnings: list[str]


def check(services: Services, caller: Caller) -> Checked:
    """Check this project's entries now. Global ones belong to no repository, and are passed over."""
    repository = _repository(caller.project.checkout if caller.project else None)
    entries = [replace(entry, stale="") for entry in list_entries(services, caller) if entry.project_id]
    _record(services, caller, repository, entries, repository.position())
    stale = [entry for entry in services.store.stale.marked(entries) if entry.stale]
    return Checked(stale, [_SHALLOW] if repository.is_shallow() else [])


def check_team_file(cwd: Path) -> Checked:
    """Check a checkout's team file, trusted or not, with no memory folder. It writes nothing."""
    repository = _repository(checkout_at(cwd))
    if not os.path.lexists(repository.root / team_file.PATH):
        return Checked([], [f"This repository has no {team_file.PATH}."])
    entries = team_file.read(repository.root)
    reasons = _reasons(repository, entries) if repository.position() else {}
    stale = [replace(entry, stale=reason) for entry, reason in reasons.items()]
    return Checked(stale, [_SHALLOW] if repository.is_shallow() else [])


def check_in_background(services: Services, caller: Caller) -> None:
    """Have the project's entries checked, if HEAD or a branch has moved since they last were."""
    checkout = caller.project and caller.project.checkout
    if checkout and checkout.git:
        root = checkout.root
        services.jobs.run_concurrently(_JOB, lambda: _check_if_moved(services, caller, root), caller.scope)


def _check_if_moved(services: Services, caller: Caller, root: Path) -> None:
    if not (count := services.store.count(_project_scopes(caller))) or not root.is_dir():
        return
    with suppress(files.Busy), services.folder.lock(f"check-{digest(root)}", timeout=0):
        position = (repository := Repository(root)).position()
        positions = services.state.records("checked", str, keep=_CHECKOUTS_KEPT)
        if positions.get(digest(root)) == (now := digest(position, *caller.scopes)):
            return
        try:
            if count > MOST_ENTRIES_IN_BACKGROUND:
                raise PiMemoryError(
                    f"It runs by itself only for up to {MOST_ENTRIES_IN_BACKGROUND:,} entries of a project. "
                    "Run `pi-memory check`."
                )
            _record(services, caller, repository, services.store.entries(_project_scopes(caller)), position)
        finally:  # a check that fails is not repeated at every turn
            positions.put(digest(root), now)


def _record(
    services: Services, caller: Caller, repository: Repository, entries: list[Entry], position: str
) -> None:
    reasons = _reasons(repository, entries) if position else {}
    if reasons or services.store.stale.ids(caller.scopes):
        services.store.stale.record(_project_scopes(caller), reasons)
        try_save_caps(services, caller)


def _reasons(repository: Repository, entries: list[Entry]) -> dict[Entry, str]:
    reasons = stale_reasons(repository, entries)
    return {entry: mask(reason.encode(errors="replace").decode()) for entry, reason in reasons.items()}


def _project_scopes(caller: Caller) -> list[str]:
    return [scope for scope in caller.scopes if scope]


def _repository(checkout: Checkout | None) -> Repository:
    if not (checkout and checkout.git):
        raise PiMemoryError("This is no git repository, so there is nothing to check entries against.")
    return Repository(checkout.root)
