"""The coding agents that we serve: one file a host, each behind the `Host` protocol in base.py."""

from contextlib import suppress
from pathlib import Path

from pi_memory._hosts.base import Host, NotASession
from pi_memory._hosts.pi import Pi

PI: Host = Pi()
HOSTS = (PI,)


def host_of(session_file: Path) -> Host:
    """The agent that wrote a session file. Raises `NotASession` or `OSError`."""
    for host in HOSTS:
        with suppress(NotASession):
            host.read_header(session_file)
            return host
    raise NotASession(f"{session_file} is not a session of an agent that pi-memory knows.")
