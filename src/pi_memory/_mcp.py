"""Serve the agent's tools to any MCP client, on standard input and output."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from pi_memory._entries.model import Actor, new_id
from pi_memory._errors import PiMemoryError, describe
from pi_memory._recall import render
from pi_memory._services import Caller, Services
from pi_memory._session import announced, tools
from pi_memory._session.given import given_to
from pi_memory._version import __version__
from pi_memory._workspace import settings

INSTRUCTIONS = (
    "Long-term memory of this user and project, shared by all their coding agents. Unless notes in "
    "<private_memory> already cover it, call memory_search when you start a task, and when something fails "
    "in a way that may have happened before. Call memory_save when the user states a lasting preference or "
    "rule, or corrects you. Do not save what the code itself says."
)
_ROOTS_SECONDS = 10.0
_CLIENT_NAME_CHARS = 60


def serve(services: Services, project: str | None) -> None:
    """Serve until the client closes its end. `project` is a folder that the user named, if any."""
    own_session = os.environ.get("PI_SESSION_ID") or f"mcp-{new_id()}"

    async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(*tool) for tool in tools.descriptions().items()])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        client = context.session.client_params
        name = render.brief(client.client_info.name, _CLIENT_NAME_CHARS) if client else ""
        try:
            roots = [] if project else await _roots(context, params)
            if roots is None:
                return types.InputRequiredResult(input_requests={"roots": types.ListRootsRequest()})
            folder = Path(project).absolute() if project else _project_folder(roots)
            actor = Actor("agent", own_session, name)
            text = await asyncio.to_thread(
                _call, services, actor, folder, params.name, params.arguments or {}
            )
            failed = False
        except (PiMemoryError, OSError) as error:
            text, failed = describe(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def run() -> None:
        server: Server[Any] = Server(
            "pi-memory",
            version=__version__,
            instructions=INSTRUCTIONS,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    asyncio.run(run())


def _described(name: str, tool: Mapping[str, Any]) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=name == "memory_search",
        destructive_hint=name == "memory_forget",
        open_world_hint=False,
    )
    return types.Tool(
        name=name, description=tool["description"], input_schema=tool["parameters"], annotations=hints
    )


async def _roots(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> list[Path] | None:
    """The folders that the client has open. None if it must be asked in the call's result, and call again.

    They are asked for at each call, since the user may have opened another project.
    """
    session, answer = context.session, (params.input_responses or {}).get("roots")
    if not (session.client_capabilities and session.client_capabilities.roots):
        return []
    if session.can_send_request:
        try:
            asking = session.send_request(types.ListRootsRequest(), types.ListRootsResult)
            answer = await asyncio.wait_for(asking, _ROOTS_SECONDS)
        except (MCPError, TimeoutError, ValueError):
            return []
    elif params.input_responses is None:
        return None
    uris = (
        [urlsplit(str(root.uri)) for root in answer.roots]
        if isinstance(answer, types.ListRootsResult)
        else []
    )
    return [path for uri in uris if uri.scheme == "file" and (path := Path(url2pathname(uri.path))).is_dir()]


def _project_folder(roots: list[Path]) -> Path:
    """The working folder if it lies in one of the roots. Some clients start a server in the home folder."""
    here = Path.cwd()
    return here if not roots or any(here.is_relative_to(root.resolve()) for root in roots) else roots[0]


def _call(services: Services, actor: Actor, folder: Path, name: str, arguments: Mapping[str, Any]) -> str:
    """Run a tool as the session that announced the call, or else as this server's own."""
    chosen = settings.load(os.environ, folder, services.folder.root)
    server = Caller(actor, chosen, services.projects.find(folder))
    session = announced.caller_of(services, server, name, arguments)
    result = tools.call_tool(services, session or server, name, arguments, wait=True)
    if session:
        with given_to(services, session.session) as given:
            given.add(result.marks)
    return result.message
