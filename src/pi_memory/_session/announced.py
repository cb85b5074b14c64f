"""Tell an MCP server whose call it is answering.

An agent starts one server for all its sessions and subagents, and a call names neither. But a hook sees each
call just before the server does, and leaves a note here.
"""

import dataclasses
import json
import time

import msgspec

from pi_memory._services import Caller, Services
from pi_memory._workspace.state import Records, digest

_CALLS_KEPT = 200
_VALID_SECONDS = 600
"""The user may be asked before the call goes ahead."""


class _Announcement(msgspec.Struct, frozen=True):
    session: str
    subagent: bool
    at: float


def announce(services: Services, caller: Caller, tool: str, arguments: object) -> None:
    """Note that this session is about to call a tool, whose name may have the agent's prefix."""
    note = _Announcement(caller.session, caller.subagent, time.time())
    _table(services).put(_key(caller, tool, arguments), note)


def caller_of(services: Services, server: Caller, tool: str, arguments: object) -> Caller | None:
    """The server's caller as the session of the same project that announced this call, if one did."""
    table, key = _table(services), _key(server, tool, arguments)
    if not (note := table.get(key)) or abs(time.time() - note.at) > _VALID_SECONDS:
        return None
    table.delete([key])
    actor = msgspec.structs.replace(server.actor, session=note.session)
    return dataclasses.replace(server, actor=actor, subagent=note.subagent)


def _key(caller: Caller, tool: str, arguments: object) -> str:
    return digest(caller.scope, tool.rpartition("memory_")[2], json.dumps(arguments or {}, sort_keys=True))


def _table(services: Services) -> Records[_Announcement]:
    return services.state.records("announced-calls", _Announcement, keep=_CALLS_KEPT)
