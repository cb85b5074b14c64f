"""Serve frames on the folder's socket, or on standard input and output."""

import os
import signal
import socket
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from pi_memory._errors import PiMemoryError, describe
from pi_memory._services import Services
from pi_memory._sidecar import client
from pi_memory._sidecar.clock import Clock
from pi_memory._sidecar.connection import Connection
from pi_memory._sidecar.requests import RequestHandler
from pi_memory._version import __version__
from pi_memory._workspace import address, files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings


def serve(settings: Settings) -> bool:
    """Serve until idle or stopped. False at once when the folder already has a sidecar."""
    services = Services(settings)
    with ExitStack() as stack:
        if not _take_over(services.folder, stack):
            return False
        stack.callback(services.close)
        clock = Clock(services)
        listener = stack.enter_context(_listening(services.folder))
        threading.Thread(target=_accept_clients, args=(listener, services, clock), daemon=True).start()
        _run_until_stopped(clock)
    return True


def serve_stdio(settings: Settings) -> None:
    """Serve one client until its input ends. Any number of these may share a folder."""
    # The frames get descriptors of their own, which no child inherits and no library prints to.
    reader, writer = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    services = Services(settings)
    clock = Clock(services)

    def talk() -> None:
        _serve_client(reader, writer, services, clock)
        clock.stop()

    threading.Thread(target=talk, daemon=True).start()
    _run_until_stopped(clock)
    services.close()


def _run_until_stopped(clock: Clock) -> None:
    """Run the clock. SIGTERM and Ctrl-C stop it as a `stop` frame does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        clock.run()
    clock.stop()


def _take_over(folder: Folder, stack: ExitStack) -> bool:
    """Take the folder's lock. Only newer code has a running sidecar stop for it."""
    with suppress(files.Busy):
        stack.enter_context(folder.lock("sidecar", 0))
        return True
    if _version_numbers(address.published(folder).version or __version__) < _version_numbers(__version__):
        with suppress(PiMemoryError):
            client.stop(folder)
            stack.enter_context(folder.lock("sidecar", 0))
            return True
    return False


def _version_numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


@contextmanager
def _listening(folder: Folder) -> Iterator[socket.socket]:
    """A socket that only this user can reach, with its address published for as long as it is open."""
    path = address.socket_path(folder)
    ours = address.Address(str(path), os.getpid(), __version__)
    try:
        listener = socket.socket(socket.AF_UNIX)
        if path.parent != folder.root:
            _make_private(path.parent)
        path.unlink(missing_ok=True)
        listener.bind(ours.socket)
        path.chmod(0o600)
        listener.listen(128)
    except (OSError, AttributeError) as error:
        raise PiMemoryError(
            f"No socket can be had at {path} ({describe(error)}). Use `serve --stdio`."
        ) from None
    files.write_state(address.address_file(folder), ours)
    try:
        yield listener
    finally:
        # A folder that was deleted and made anew has another sidecar by now.
        if address.published(folder) == ours:
            with suppress(OSError):
                address.address_file(folder).unlink()
                path.unlink()


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise PiMemoryError(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    folder.chmod(0o700)


def _accept_clients(listener: socket.socket, services: Services, clock: Clock) -> None:
    def talk(line: socket.socket) -> None:
        with suppress(OSError), line, line.makefile("rb") as reader, line.makefile("wb") as writer:
            _serve_client(reader, writer, services, clock)

    while True:
        try:
            threading.Thread(target=talk, args=listener.accept()[:1], daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, until a client leaves
            time.sleep(0.1)


def _serve_client(reader: IO[bytes], writer: IO[bytes], services: Services, clock: Clock) -> None:
    RequestHandler(services, clock, Connection(reader, writer, services.log)).serve()
