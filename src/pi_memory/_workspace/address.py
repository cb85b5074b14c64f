"""Where a memory folder's sidecar listens."""

import hashlib
import os
import socket
import tempfile
from pathlib import Path

import msgspec

from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

_MAX_PATH_BYTES = 103  # macOS's limit, and the lower one


class Address(msgspec.Struct, frozen=True):
    """How to reach a running sidecar: the content of local/sidecar.json, which the extension reads too."""

    socket: str = ""
    pid: int = 0
    version: str = ""


def address_file(folder: Folder) -> Path:
    """The file in which a sidecar publishes its `Address`."""
    return folder.local / "sidecar.json"


def published(folder: Folder) -> Address:
    """The address that the last sidecar wrote, or an empty one. That sidecar may have been killed since."""
    return files.read_state(address_file(folder), Address, Address())


def socket_path(folder: Folder) -> Path:
    """memory.sock in the folder, or a path in the temporary folder where that is too long for a socket."""
    own = folder.root / "memory.sock"
    if os.name == "nt" or len(os.fsencode(own)) <= _MAX_PATH_BYTES:
        return own
    name = Path(f"pi-memory-{os.getuid()}", hashlib.sha256(os.fsencode(own)).hexdigest()[:16] + ".sock")
    short = tempfile.gettempdir() / name
    return short if len(os.fsencode(short)) <= _MAX_PATH_BYTES else "/tmp" / name


def connect(folder: Folder) -> socket.socket | None:
    """A connection to the sidecar, if one runs."""
    if not (path := published(folder).socket) or os.name == "nt":
        return None
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(path):
        connection.close()
        return None
    return connection
