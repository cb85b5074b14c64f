"""The rendered caps on disk, which the extension falls back on when the sidecar cannot answer."""

import msgspec

from pi_memory._facade.core import View
from pi_memory._recall.cap import Cap
from pi_memory._workspace import files
from pi_memory._workspace.folder import GLOBAL
from pi_memory._workspace.settings import Settings


class _Rendered(msgspec.Struct, frozen=True):
    scopes: tuple[str, ...] = ()
    chars: int = 0
    root: Cap = Cap()
    subagent: Cap = Cap()


def render(view: View, *, subagent: bool) -> Cap:
    cap = view.core.caps.render(view.scopes, _size(view.settings.cap_chars, subagent))
    scope = view.project.id if view.project else GLOBAL
    return msgspec.structs.replace(cap, missed=bool(view.core.store.problems(view.scopes)), scope=scope)


def refresh(view: View, *, everywhere: bool = False) -> None:
    """Render the global cap and this project's. After a removal every project's is due, so none keeps it."""
    folder, chars = view.core.folder.local / "caps", view.settings.cap_chars
    wanted = {"global": _Rendered((GLOBAL,), chars or Settings.cap_chars)}
    if everywhere:
        wanted |= {p.stem: files.read_state(p, _Rendered, _Rendered()) for p in folder.glob("*.json")}
    if view.project:
        wanted[view.project.id] = _Rendered(view.scopes, chars)
    # Under the lock, so that a slow render cannot put back what a purge has just erased.
    with view.core.folder.lock("caps"), view.core.store.cached_reads():
        for name, old in wanted.items():
            size = old.chars or chars
            root, subagent = (
                view.core.caps.render(old.scopes, _size(size, small)) for small in (False, True)
            )
            path, content = (
                folder / f"{name}.json",
                msgspec.json.encode(_Rendered(old.scopes, size, root, subagent)),
            )
            if not path.exists() or path.read_bytes() != content:
                files.write(path, content, durable=False)


def _size(chars: int, subagent: bool) -> int:
    return chars // 4 if subagent else chars
