"""/memory ui, which runs `pi-memory ui` for as long as the sidecar lives."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from pi_memory._errors import PiMemoryError
from pi_memory._hosts import outside_any_shell
from pi_memory._services import Caller, Services
from pi_memory._slash.screen import Screen

_running: dict[Path, tuple["subprocess.Popen[str]", str]] = {}
"""The viewer and its address, by the working folder that it was started in."""
_lock = threading.Lock()


def open_viewer(screen: Screen, services: Services, caller: Caller, _: str) -> None:
    """Start this project's viewer, which opens the browser, unless it runs already. Show its address."""
    caller.require_user("open the viewer")
    if not screen.dialogs:
        raise PiMemoryError("/memory ui needs Pi's screen. Run `pi-memory ui` in a terminal.")
    folder = caller.project.root if caller.project else Path.home()
    with _lock:
        if folder not in _running or _running[folder][0].poll() is not None:
            _running[folder] = _start(services, caller, folder)
        address = _running[folder][1]
    screen.say(f"Your memory, in the browser: {address}")


def _start(services: Services, caller: Caller, folder: Path) -> tuple["subprocess.Popen[str]", str]:
    """The viewer ends with its standard input, which only this process holds."""
    command = [sys.executable, "-P", "-m", "pi_memory", "ui", "--until-input-ends"]
    environment = outside_any_shell(caller.environment or os.environ)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors:
        viewer = subprocess.Popen(
            [*command, "--agent-dir", services.folder.root],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            encoding="utf-8",
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert viewer.stdout
        if not (address := viewer.stdout.readline().strip()):
            viewer.wait()
            errors.seek(0)
            raise PiMemoryError(f"The viewer did not start. {''.join(errors.readlines()[-1:]).strip()}")
    return viewer, address
