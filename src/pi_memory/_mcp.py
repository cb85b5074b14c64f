"""Serve the agent's tools to any MCP client, on standard input and output."""

import asyncio
import dataclasses
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from pi_memory._entries.model import Actor, new_id
from pi_memory._errors import PiMemoryError, describe
from pi_memory._services import Caller, Services
from pi_memory._session import tools
from pi_memory._version import __version__


def serve(services: Services, caller: Caller) -> None:
    """Serve until the client closes its end. The client counts as one session of a model."""
    agent = dataclasses.replace(caller, actor=Actor("agent", caller.session or f"mcp-{new_id()}"))

    async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, description=tool["description"], input_schema=tool["parameters"])
                for name, tool in tools.descriptions().items()
            ]
        )

    async def call_tool(_context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            arguments = params.arguments or {}
            result = await asyncio.to_thread(
                tools.call_tool, services, agent, params.name, arguments, wait=True
            )
            text, failed = result.message, False
        except (PiMemoryError, OSError) as error:
            text, failed = describe(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def run() -> None:
        server: Server[Any] = Server(
            "pi-memory", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool
        )
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    asyncio.run(run())
