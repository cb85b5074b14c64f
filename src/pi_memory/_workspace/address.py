"""Where a memory folder's sidecar listens."""

import hashlib
import os
import socket
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

_MAX_PATH_BYTES = 103  # macOS's limit, and the lower one
_SOCKET_NAME = "memory.sock"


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
    """memory.sock in the folder, or the `outside_socket_path` where that is too long for a socket."""
    own = folder.root / _SOCKET_NAME
    return own if os.name == "nt" or len(os.fsencode(own)) <= _MAX_PATH_BYTES else outside_socket_path(folder)


def outside_socket_path(folder: Folder) -> Path:
    """A socket in the temporary folder, by which a sidecar can be stopped after its folder was deleted."""
    digest = hashlib.sha256(os.fsencode(folder.root / _SOCKET_NAME)).hexdigest()[:16]
    name = Path(f"pi-memory-{os.getuid()}", f"{digest}.sock")
    short = tempfile.gettempdir() / name
    return short if len(os.fsencode(short)) <= _MAX_PATH_BYTES else "/tmp" / name


def is_own_folder(path: Path) -> bool:
    """Whether this is a folder of this user's, and no link. Anyone may make one in the temporary folder."""
    with suppress(OSError):
        found = path.lstat()
        return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()
    return False


def connect(folder: Folder) -> socket.socket | None:
    """A connection to the sidecar at its published address, if one runs."""
    path = published(folder).socket
    return _connect_to(path) if path and os.name != "nt" else None


def connect_outside(folder: Folder) -> socket.socket | None:
    """A connection to the sidecar at its `outside_socket_path`, if one runs."""
    if os.name == "nt" or not is_own_folder((path := outside_socket_path(folder)).parent):
        return None
    return _connect_to(str(path))


def _connect_to(path: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(path):
        connection.close()
        return None
    return connection
