"""Name the server that an agent talks to, so that a session's can be compared with its helper's.

Where an agent's user names providers, one name may stand for several servers. A session's provider is then
ID@SERVER, and a plain ID is one that the user chose as the helper.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from pi_memory._workspace.state import digest

UNKNOWN = "unknown"
"""In place of a session's server that could not be found out. No helper has it."""

_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*[=:][ \t]*["'`]?([^\s"'`#]*)""", re.M)
_MAX_ANCESTORS = 8


def server_of(*addresses: str) -> str:
    """The host and port of each address that is set, without a password or a path. Empty if none is set."""
    return "+".join(dict.fromkeys(_host_and_port(address) for address in addresses if address))


def without_server(provider: str) -> str:
    """The ID of ID@SERVER."""
    return provider.partition("@")[0]


def read_if_present(path: Path) -> bytes:
    """The content of a settings file; empty if the agent could not read it either."""
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def dotenv_variables(path: Path) -> dict[str, str]:
    """The variables of an agent's .env file, each up to its first space."""
    return dict(_ASSIGNMENT.findall(read_if_present(path).decode("utf-8-sig", "replace")))


def ancestor_command_lines(pid: int) -> Iterator[str]:
    """The command line of each process above this one, nearest first, as far as the system tells."""
    with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
        pid = _parent_and_command_line(pid)[0]
        for _ in range(_MAX_ANCESTORS):
            pid, line = _parent_and_command_line(pid)
            yield line


def _parent_and_command_line(pid: int) -> tuple[int, str]:
    if os.path.isdir("/proc/self"):
        parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
        line = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ")
    else:
        command = ["/bin/ps", "-ww", "-o", "ppid=", "-o", "args=", "-p", str(pid)]
        parent, line = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=2).split(None, 1)
    return int(parent), os.fsdecode(line)


def _host_and_port(address: str) -> str:
    with suppress(ValueError):
        if host := urlsplit(address).netloc.rpartition("@")[2]:
            return host
    return f"custom-{digest(address)[:8]}"
