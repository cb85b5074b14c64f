"""Serve frames on the folder's socket, or on standard input and output."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from pi_memory._errors import PiMemoryError, describe
from pi_memory._services import Services
from pi_memory._session.hooked import HookedSessions
from pi_memory._sidecar import client
from pi_memory._sidecar.clock import Clock
from pi_memory._sidecar.connection import Connection
from pi_memory._sidecar.requests import RequestHandler
from pi_memory._version import __version__, version_numbers
from pi_memory._workspace import address, files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

_WATCH_SECONDS = 1.0


def serve(settings: Settings) -> bool:
    """Serve until idle, stopped or without a folder. False at once when the folder already has a sidecar."""
    services = Services(settings)
    with ExitStack() as stack:
        if not _take_over(services.folder, stack):
            return False
        stack.callback(services.close)
        clock, folder = Clock(services), services.folder
        path = address.socket_path(folder)
        listeners = [stack.enter_context(_listening(path, folder))]
        if (outside := address.outside_socket_path(folder)) != path:
            with suppress(PiMemoryError):  # without it, a sidecar that loses its folder still ends by itself
                listeners.append(stack.enter_context(_listening(outside, folder)))
        stack.enter_context(_publishing(path, folder))
        _watch_folder(path, folder, clock)
        serve_client = partial(_serve_client, services, clock, HookedSessions(services))
        for listener in listeners:
            threading.Thread(target=_accept_clients, args=(listener, serve_client), daemon=True).start()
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
        _serve_client(services, clock, HookedSessions(services), reader, writer)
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
    if version_numbers(address.published(folder).version or __version__) < version_numbers(__version__):
        with suppress(PiMemoryError):
            client.stop(folder)
            stack.enter_context(folder.lock("sidecar", 0))
            return True
    return False


@contextmanager
def _listening(path: Path, folder: Folder) -> Iterator[socket.socket]:
    """A socket that only this user can reach. Raises `PiMemoryError` if there can be none at this path."""
    try:
        listener = socket.socket(socket.AF_UNIX)
        if path.parent != folder.root:
            _make_private(path.parent)
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen(128)
    except (OSError, AttributeError) as error:
        raise PiMemoryError(
            f"No socket can be had at {path} ({describe(error)}). Use `serve --stdio`."
        ) from None
    ours = _inode(path)
    try:
        yield listener
    finally:
        with suppress(OSError):
            if _inode(path) == ours:  # a folder that was deleted and made anew has another sidecar by now
                path.unlink()


@contextmanager
def _publishing(path: Path, folder: Folder) -> Iterator[None]:
    """Inside this block, the folder's address file names this process and this socket."""
    ours = address.Address(str(path), os.getpid(), __version__)
    files.write_state(address.address_file(folder), ours)
    try:
        yield
    finally:
        if address.published(folder) == ours:
            with suppress(OSError):
                address.address_file(folder).unlink()


def _watch_folder(path: Path, folder: Folder, clock: Clock) -> None:
    """Keep the folder private, and stop once it has been deleted, moved or replaced.

    No new session could then reach this sidecar, and its lock would keep no other out.
    """

    def marks() -> list[int | None]:
        return [_inode(mark) for mark in (path, folder.lock_file("sidecar"), address.address_file(folder))]

    def watch(ours: list[int | None]) -> None:
        with suppress(OSError):
            while None not in ours and marks() == ours:
                folder.make_private()
                time.sleep(_WATCH_SECONDS)
        clock.stop()

    threading.Thread(target=watch, args=(marks(),), daemon=True).start()


def _inode(path: Path) -> int | None:
    return (stamp := files.stamp(path)) and stamp[3]


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    if not address.is_own_folder(folder):
        raise PiMemoryError(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    folder.chmod(0o700)


def _accept_clients(listener: socket.socket, serve_client: Callable[[IO[bytes], IO[bytes]], None]) -> None:
    def talk(line: socket.socket) -> None:
        with suppress(OSError), line, line.makefile("rb") as reader, line.makefile("wb") as writer:
            serve_client(reader, writer)

    while True:
        try:
            threading.Thread(target=talk, args=listener.accept()[:1], daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, until a client leaves
            time.sleep(0.1)


def _serve_client(
    services: Services, clock: Clock, hooked: HookedSessions, reader: IO[bytes], writer: IO[bytes]
) -> None:
    RequestHandler(services, clock, Connection(reader, writer, services.log), hooked).serve()
