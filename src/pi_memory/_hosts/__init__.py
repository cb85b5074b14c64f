"""The coding agents that we serve: one file a host, each behind the `Host` protocol in base.py."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pi_memory._hosts.base import HOOK_PID, Host, NotASession
from pi_memory._hosts.claude import ClaudeCode
from pi_memory._hosts.codex import Codex
from pi_memory._hosts.gemini import Gemini
from pi_memory._hosts.hooked import HookedHost
from pi_memory._hosts.opencode import OpenCode
from pi_memory._hosts.pi import Pi

PI: Host = Pi()
HOOKED: Mapping[str, HookedHost] = {host.name: host for host in (ClaudeCode(), Codex(), Gemini(), OpenCode())}
HOSTS: Mapping[str, Host] = {PI.name: PI, **HOOKED}

_SHELL_VARIABLES = {HOOK_PID, "CLAUDECODE", "OPENCODE_PID", *(host.shell_variable for host in HOSTS.values())}


def host_of(session_file: Path) -> Host:
    """The agent that wrote a session file. Raises `NotASession` or `OSError`."""
    for host in HOSTS.values():
        with suppress(NotASession):
            host.read_header(session_file)
            return host
    raise NotASession(f"{session_file} is not a session of an agent that pi-memory knows.")


def host_of_model(model: str) -> Host:
    """The agent that can call a model. Pi's models are provider/id, and another's AGENT:provider/id."""
    agent, colon, _ = model.partition(":")
    return HOOKED.get(agent, PI) if colon else PI


def shell_session(environment: Mapping[str, str]) -> str:
    """The session whose model runs a process with these variables; empty for a process of the user's."""
    return next(filter(None, (host.shell_session(environment) for host in HOSTS.values())), "")


def outside_any_shell(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables for a process that outlives a session, or starts one of its own."""
    return {name: value for name, value in environment.items() if name not in _SHELL_VARIABLES}
