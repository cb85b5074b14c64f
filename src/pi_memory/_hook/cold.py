"""A hook that found no sidecar: read all settings, start one, and wait as long as the event allows."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from pi_memory import _hook
from pi_memory._errors import PiMemoryError
from pi_memory._hosts import HOOKED, outside_any_shell
from pi_memory._hosts.base import HOOK_PID
from pi_memory._version import __version__, version_numbers
from pi_memory._workspace import address, windows
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.project import Projects
from pi_memory._workspace.settings import STARTED_BY_SESSION, load

_PATIENT_SECONDS = 5.0
"""For an event that no turn waits behind, or that comes once."""
_RESTART_SECONDS = 1.0


def answer(agent: str, agent_dir: str | None) -> None:
    """Answer the event on standard input. Raises `PiMemoryError` for an agent that we do not know."""
    began = time.monotonic()
    if not (host := HOOKED.get(agent)):
        raise PiMemoryError(f"There are no hooks for {agent!r}. Use one of {', '.join(HOOKED)}.")
    raw = _hook.read_event()
    if not (event := host.parse_event(raw, os.environ)):
        return
    host.note_start(event, os.environ | {HOOK_PID: str(os.getpid())})
    settings = load(os.environ, Path(event.cwd), agent_dir)
    folder, problem = Folder(settings.agent_dir), settings.blocked
    if settings.off or settings.blocked or _is_switched_off(folder, event.cwd):
        host.note_off(event)
    else:
        holds_up_turn = event.kind in ("prompt", "calling", "tool")
        deadline = began + (settings.preflight_budget_ms / 1000 if holds_up_turn else _PATIENT_SECONDS)
        try:
            _hook.print_reply(_ask(folder, agent, raw, deadline))
            return
        except (PiMemoryError, OSError) as error:
            problem = f"Memory could not start: {error}"
    if problem and event.kind == "start":
        print(json.dumps(host.format_reply(event, "", f"pi-memory: {problem}", "")))


def _is_switched_off(folder: Folder, cwd: str) -> bool:
    if not folder.off_marker(GLOBAL).parent.is_dir():
        return False
    projects = Projects(folder)
    return projects.is_switched_off(projects.find(Path(cwd)))


def _ask(folder: Folder, agent: str, event: bytes, deadline: float) -> bytes:
    """The sidecar's reply, or nothing if it is late. Raises `PiMemoryError` if none can be started."""
    for _ in () if windows.IS_WINDOWS else _keep_starting(folder):
        if (left := deadline - time.monotonic()) <= 0:
            return b""
        if connection := _connect(folder):
            connection.settimeout(left + _hook.GRACE_MS / 1000)
            return _hook.exchange(connection, _hook.frame(agent, event, left * 1000))
    return _ask_over_pipes(folder, agent, event)


def _connect(folder: Folder) -> socket.socket | None:
    """An older sidecar knows no hooks, and gives way to the one that we start."""
    is_older = version_numbers(address.published(folder).version) < version_numbers(__version__)
    return None if is_older else address.connect(folder)


def _keep_starting(folder: Folder) -> Iterator[None]:
    """Yield at each moment at which a sidecar may have come up. Ends when one fails to start."""
    yield
    while True:
        child, started = _start(folder), time.monotonic()
        # One that met another, on its way in or out, has ended without an error.
        while child.poll() is None or (
            not child.returncode and time.monotonic() - started < _RESTART_SECONDS
        ):
            time.sleep(0.015)
            yield
        if child.returncode:
            return


def _ask_over_pipes(folder: Folder, agent: str, event: bytes) -> bytes:
    """Where no socket can be had, a process serves this one event. It ends once its work is written."""
    child = _start(folder, "--stdio")
    assert child.stdin and child.stdout and child.stderr
    pool = ThreadPoolExecutor(1)
    reading = pool.submit(child.stdout.readline)
    with suppress(OSError), child.stdin:
        child.stdin.write(_hook.frame(agent, event, _PATIENT_SECONDS * 1000))
    try:
        reply: bytes = reading.result(_PATIENT_SECONDS + _hook.GRACE_MS / 1000)
    except TimeoutError:
        child.kill()
        return b""
    if not reply:
        raise PiMemoryError(child.stderr.read().decode(errors="replace").strip().rpartition("\n")[2])
    return reply


def _start(folder: Folder, *flags: str) -> subprocess.Popen[bytes]:
    """It shares no stream with the hook, since some agents wait until those are closed."""
    env = outside_any_shell(os.environ) | {STARTED_BY_SESSION: "1"}
    if named := env.get("PI_MEMORY_ENV_FILE"):
        env["PI_MEMORY_ENV_FILE"] = os.path.abspath(os.path.expanduser(named))
    streams: dict[str, Any] = dict.fromkeys(
        ("stdin", "stdout", "stderr"), subprocess.PIPE if flags else subprocess.DEVNULL
    )
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "pi_memory", "serve", "--agent-dir", str(folder.root), *flags],
        cwd=Path.home(),
        env=env,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        **streams,
    )
