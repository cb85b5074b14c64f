"""The verbs that set pi-memory up: create its files, and put it into the host or take it out again."""

import os
import subprocess
import sys
from pathlib import Path

from pi_memory._actions.caps import save_caps
from pi_memory._entries.scope import MAIN
from pi_memory._errors import PiMemoryError
from pi_memory._services import Caller, Services
from pi_memory._workspace import files, installation
from pi_memory._workspace.folder import GLOBAL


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


def install(services: Services, caller: Caller, *, progress: bool) -> list[str]:
    """Have the host load pi-memory, put the CLI on PATH and fetch the model. Returns lines for the user."""
    from pi_memory._embedding import fetch_model

    init(services, caller, project_file=False)
    said = [caller.host.install(caller.settings)]
    if launcher := installation.launcher():
        said.append(_link_cli(launcher))
    try:
        if caller.settings.embedder == "local":
            fetch_model(progress)
    except PiMemoryError as error:
        said.append(str(error))
    return said + caller.host.conflicts(caller.settings)


def uninstall(services: Services, caller: Caller) -> list[str]:
    """Undo `install`, leaving the memory folder. Returns what to tell the user."""
    removed = caller.host.uninstall(caller.settings)
    link, launcher = _link_path(), installation.launcher()
    if installation.is_ours(link) or (
        launcher and link.is_symlink() and link.resolve() == launcher.resolve()
    ):
        link.unlink()
        removed.append(link)
    said = [f"Removed {path}" for path in removed] or [
        "Nothing to remove. After `pi install`, use `pi remove`."
    ]
    return [*said, f"Your memory stays in {services.folder.root}. `scheduler remove` ends a daily job."]


def _link_path() -> Path:
    folder = Path(os.environ.get("XDG_BIN_HOME") or Path.home() / ".local" / "bin")
    return folder / ("pi-memory.cmd" if os.name == "nt" else "pi-memory")


def _link_cli(launcher: Path) -> str:
    """Link a checkout's launcher into the user's bin folder, unless another program has that name."""
    link = _link_path()
    of_a_checkout = link.is_symlink() and (link.resolve().parent.parent / "src" / "pi_memory").is_dir()
    if link.exists() and not (of_a_checkout or installation.is_ours(link)):
        return f"{link} is another program's, and was left alone. The CLI is {launcher}."
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    if os.name == "nt":
        command = subprocess.list2cmdline(installation.command())
        files.write(link, f"@rem {installation.WRITTEN_BY_INSTALL}\r\n@{command} %*\r\n")
    else:
        link.symlink_to(launcher)
    if str(link.parent) in os.get_exec_path():
        return f"Linked {link}."
    return f"Linked {link}. Add {link.parent} to your PATH."
