"""The verbs that set pi-memory up: create its files, and put it into the host or take it out again."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from pi_memory._actions.caps import save_caps
from pi_memory._entries.scope import MAIN
from pi_memory._errors import PiMemoryError
from pi_memory._hosts import HOSTS
from pi_memory._hosts.base import Presence
from pi_memory._services import Caller, Services
from pi_memory._workspace import files, installation, windows
from pi_memory._workspace.folder import GLOBAL, cache_folder


def init(services: Services, caller: Caller, *, project_file: bool = True) -> list[Path]:
    """Create what is missing of the memory folder, and return its MEMORY.md and the project's."""
    services.folder.create()
    if caller.project:
        services.projects.register(caller.project)
    scopes = caller.scopes[:2] if project_file else (GLOBAL,)
    for scope in scopes:
        services.store.create(scope)
    save_caps(services, caller)
    if sys.platform == "darwin":
        from pi_memory._scheduler import sync_quietly

        sync_quietly(services.folder, caller.settings, installation.command())
    return [services.folder.scope(scope) / MAIN for scope in scopes]


def memory_file(services: Services, caller: Caller, *, everywhere: bool) -> Path:
    """The project's MEMORY.md, or the global one. It is created if it is missing."""
    return init(services, caller, project_file=not everywhere)[-1]


def take_path_hint(services: Services) -> str:
    """How to get the command line onto PATH, once, for a checkout that `pi install` alone has set up."""
    told, command = services.state.records("hints", bool, keep=1), installation.command_line()
    if not installation.launcher() or shutil.which("pi-memory") or _link_path().exists() or "path" in told:
        return ""
    told.put("path", True)
    return (
        f"/memory help lists the commands. To have `pi-memory` in your terminal too, run: {command} install"
    )


def install(
    services: Services, caller: Caller, agent: str = "pi", *, dry_run: bool = False, progress: bool
) -> list[str]:
    """Have an agent load pi-memory, put the CLI on PATH and fetch the model. Returns lines for the user."""
    from pi_memory._embedding import fetch_model

    host = HOSTS[agent]
    said = host.install(caller.settings, dry_run=dry_run)
    if dry_run:
        return [*said, "This was a dry run: nothing was changed."]
    init(services, caller, project_file=False)
    if launcher := installation.launcher():
        said.append(_link_cli(launcher))
    try:
        if caller.settings.embedder == "local":
            fetch_model(progress)
    except PiMemoryError as error:
        said.append(str(error))
    return said + host.conflicts(caller.settings)


def uninstall(services: Services, caller: Caller, agent: str = "pi", *, dry_run: bool = False) -> list[str]:
    """Undo `install` and the agent's own installer, leaving memory and caches. Returns lines for the user.

    The CLI stays on PATH while another agent has pi-memory.
    """
    others = [each.name for each in agents(caller) if each.installed and each.name != agent]
    # All is looked at first: removing Pi's package may delete this very copy.
    rest = [f"It is still installed in: {', '.join(others)}."] if others else _describe_caches()
    link, launcher = _link_path(), installation.launcher()
    links_to_us = launcher and link.is_symlink() and link.resolve() == launcher.resolve()
    said = HOSTS[agent].uninstall(caller.settings, Path.cwd(), dry_run=dry_run)
    if not others and (links_to_us or installation.is_ours(link)):
        if not dry_run:
            link.unlink()
        said.append(f"{'Would remove' if dry_run else 'Removed'} {link}")
    command = launcher or installation.command_line()  # not the link, which may be gone
    stays = f"Your memory stays in {services.folder.root}. `{command} scheduler remove` ends a daily job."
    return [*(said or ["Nothing to remove."]), stays, *rest]


def agents(caller: Caller) -> list[Presence]:
    """The agents on this machine, and whether memory is live in each."""
    return [found for host in HOSTS.values() if (found := host.presence(caller.settings))]


def _describe_caches() -> list[str]:
    """A line on each folder of downloads that we leave behind, with its size."""
    from pi_memory._embedding import model_cache

    contents = {
        cache_folder(): "pi-memory's Python environments and the prepared embedding model",
        model_cache(): "the downloaded embedding model",
    }
    lines = []
    for folder, content in contents.items():
        if size := _size_of(folder):
            lines.append(f"{folder} holds {content} ({size / 1e6:,.0f} MB). You may delete it.")
    return lines


def _size_of(folder: Path) -> int:
    """The bytes under a folder. Other processes may delete files there meanwhile."""
    size = 0
    for parent, subfolders, names in os.walk(folder):
        for name in (*subfolders, *names):
            with suppress(FileNotFoundError):
                size += Path(parent, name).lstat().st_size
    return size


def _link_path() -> Path:
    folder = Path(os.environ.get("XDG_BIN_HOME") or Path.home() / ".local" / "bin")
    return folder / ("pi-memory.cmd" if os.name == "nt" else "pi-memory")


def _link_cli(launcher: Path) -> str:
    """Link a checkout's launcher into the user's bin folder, unless another program has that name."""
    link = _link_path()
    of_a_checkout = link.is_symlink() and (link.resolve().parent.parent / "src" / "pi_memory").is_dir()
    if link.exists() and not (of_a_checkout or installation.is_ours(link)):
        return f"{link} is another program's, and was left alone. Our command is {launcher}."
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    if os.name == "nt":
        files.write(link, windows.batch_file(installation.command(), installation.WRITTEN_BY_INSTALL))
    else:
        link.symlink_to(launcher)
    if str(link.parent) in os.get_exec_path():
        return f"Linked {link}."
    return f"Linked {link}. Add {link.parent} to your PATH."
