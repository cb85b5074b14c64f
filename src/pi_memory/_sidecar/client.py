"""Talk to a sidecar from Python."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from pi_memory._errors import PiMemoryError
from pi_memory._sidecar import frames
from pi_memory._sidecar.frames import Frame
from pi_memory._workspace import address, files
from pi_memory._workspace.folder import Folder

_PING_SECONDS, _STOP_SECONDS = 5.0, 30.0


@dataclass(frozen=True)
class SidecarClient:
    """One connection to a sidecar, over a socket or over a child's pipes."""

    reader: IO[bytes]
    writer: IO[bytes]

    def ask(self, kind: str, **fields: object) -> Frame:
        """Send a request of this type, and return the reply. Raises `PiMemoryError` for an error frame."""
        self.writer.write(frames.encode({"type": kind, **fields}))
        self.writer.flush()
        if not (line := self.reader.readline()):
            raise PiMemoryError("The background process ended before it answered. Try again.")
        if (reply := frames.decode(line))["type"] == "error":
            raise PiMemoryError(reply["error"])
        return reply


@contextmanager
def running(folder: Folder) -> Iterator[SidecarClient | None]:
    """A client of the folder's sidecar; None when it has none that answers."""
    if not (connected := address.connect(folder)):
        yield None
        return
    with connected, connected.makefile("rb") as reader, connected.makefile("wb") as writer:
        line: SidecarClient | None = None
        connected.settimeout(_PING_SECONDS)
        with suppress(OSError, PiMemoryError):
            SidecarClient(reader, writer).ask("ping")
            line = SidecarClient(reader, writer)
        connected.settimeout(None)
        yield line


def stop(folder: Folder) -> bool:
    """End the sidecar, and return once it has let go of the folder. False when none ran."""
    if not (connected := address.connect(folder)):
        return _stop_sidecar_without_folder(folder)
    pid = address.published(folder).pid
    with connected, suppress(OSError):
        connected.settimeout(_STOP_SECONDS)
        connected.sendall(frames.encode({"type": "stop"}))
    try:
        with folder.lock("sidecar", _STOP_SECONDS):
            return True
    except files.Busy:
        if address.published(folder).pid != pid:  # a session has started the next one already
            return True
        raise PiMemoryError(f"The background process does not stop. End it: process {pid}.") from None


def _stop_sidecar_without_folder(folder: Folder) -> bool:
    """End one whose address went with its folder. So did its lock, so wait for the connection to close."""
    if not (connected := address.connect_outside(folder)):
        return False
    with connected, suppress(ConnectionError):
        connected.settimeout(_STOP_SECONDS)
        connected.sendall(frames.encode({"type": "stop"}))
        try:
            while connected.recv(4096):
                pass
        except TimeoutError:
            raise PiMemoryError(
                f"The background process of {folder.root} does not stop. End it yourself."
            ) from None
    return True


def origin() -> Frame:
    """The fields that make a sidecar serve a request with this process's folder and settings."""
    env = {key: value for key, value in os.environ.items() if key.startswith(("PI_", "OPENAI_API_KEY"))}
    return {"cwd": os.getcwd(), "env": env}
