"""Render a caller's cap, and keep the copies in local/caps/ that the extension falls back on."""

from collections import Counter
from collections.abc import Collection

import msgspec

from pi_memory._entries.model import SECTIONS, Section
from pi_memory._recall.cap import Cap
from pi_memory._services import Caller, Services
from pi_memory._workspace import files
from pi_memory._workspace.folder import GLOBAL
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import Records

_PINNED_KEPT = 200
_SUBAGENT_SHARE = 4
"""A subagent's cap is this many times smaller."""


class _SavedCaps(msgspec.Struct, frozen=True):
    """One file in local/caps/: a project's two caps, and what is needed to render them again."""

    scopes: tuple[str, ...] = ()
    chars: int = 0
    root: Cap = Cap()
    subagent: Cap = Cap()


def render_cap(services: Services, caller: Caller) -> Cap:
    """The digest of entries that this caller's session starts with."""
    chars = caller.settings.cap_chars
    cap = services.caps.render(caller.scopes, chars // _SUBAGENT_SHARE if caller.subagent else chars)
    return msgspec.structs.replace(
        cap, missed=bool(services.store.problems(caller.scopes)), scope=caller.scope
    )


def describe_full_cap(services: Services, caller: Caller) -> str:
    """Which entries a session's cap has no room for, and the cure. Empty if it holds them all, or is off."""
    if not (chars := caller.settings.cap_chars):
        return ""
    store = services.store
    held = store.lookup(render_cap(services, caller).seen, caller.scopes).values()
    counts = sum(map(store.count_open, caller.scopes), Counter[Section]())
    if not (left_out := counts - Counter(entry.section for entry in held)):
        return ""
    sections = ", ".join(
        f"{left_out[section]:,} of the {section}" for section in SECTIONS if left_out[section]
    )
    return (
        f"The cap is full: a session starts with {len(held):,} of {counts.total():,} entries. It leaves out "
        f"{sections}, which recall still finds. `pi-memory context` shows it. To make room, forget what is "
        f"outdated, or raise PI_MEMORY_CAP_CHARS from {chars:,}."
    )


def pinned_caps(services: Services) -> Records[Cap]:
    """By session: the caps of hosts that store none, and so need the same one again for each request."""
    return services.state.records("pinned-caps", Cap, keep=_PINNED_KEPT)


def erase_pinned_caps(services: Services, ids: Collection[str]) -> None:
    """Drop those that hold one of these entries. Their sessions get new ones."""
    pinned = pinned_caps(services)
    pinned.delete(session for session, cap in pinned.all().items() if cap.seen.keys() & ids)


def save_caps(services: Services, caller: Caller, *, everywhere: bool = False) -> None:
    """Write the global cap and this project's. After a removal pass `everywhere`, so that none keeps it."""
    folder, chars = services.folder.local / "caps", caller.settings.cap_chars
    wanted = {"global": _SavedCaps((GLOBAL,), chars or Settings.cap_chars)}
    if everywhere:
        wanted |= {
            path.stem: files.read_state(path, _SavedCaps, _SavedCaps()) for path in folder.glob("*.json")
        }
    if caller.project:
        # Without the team's, which differ from one worktree to the next. They follow with the next prompt.
        wanted[caller.project.id] = _SavedCaps((GLOBAL, *caller.own_scopes), chars)
    # Under the lock, so that a slow render cannot put back what a purge has just erased.
    with services.folder.lock("caps"), services.store.cached_reads():
        for name, saved in wanted.items():
            size = saved.chars or chars
            root = services.caps.render(saved.scopes, size)
            subagent = services.caps.render(saved.scopes, size // _SUBAGENT_SHARE)
            content = msgspec.json.encode(_SavedCaps(saved.scopes, size, root, subagent))
            if not (path := folder / f"{name}.json").exists() or path.read_bytes() != content:
                files.write(path, content, durable=False)


def try_save_caps(services: Services, caller: Caller, *, everywhere: bool = False) -> None:
    """`save_caps` after a change that has been made: a failure is recorded, and does not fail the change."""
    with services.jobs.attempt("Saving the entries that a session starts with"):
        save_caps(services, caller, everywhere=everywhere)
