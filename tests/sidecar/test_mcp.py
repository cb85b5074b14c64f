"""`pi-memory mcp`, with the SDK's own client."""

import asyncio
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import Implementation, ListRootsResult, Root


@pytest.mark.slow
def test_an_mcp_client_shares_the_memory_under_a_models_rules(box):
    own = box.json("remember", "Staging deploys fail unless the VPN is connected first")
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "pi_memory", "mcp"], env=box.env, cwd=box.project
    )

    async def talk():
        async with Client(server) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                return f"error: {result.content[0].text}" if result.is_error else result.content[0].text

            hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
            assert list(hints) == ["memory_search", "memory_save", "memory_forget", "memory_topic"]
            assert [name for name in hints if hints[name].read_only_hint] == ["memory_search"]
            assert [name for name in hints if hints[name].destructive_hint] == ["memory_forget"]
            assert "memory_search" in client.instructions
            assert "Saved" in await call("memory_save", text="设备清单放在 NAS")
            assert "VPN" in await call("memory_search", query="cannot ship a release", limit=1)
            assert "`pi-memory review`" in await call("memory_forget", id=own["id"])
            assert "No topic is active" in await call("memory_topic")
            assert (await call("memory_save", text=5)).startswith("error: Bad arguments")

    asyncio.run(talk())
    assert [entry["user"] for entry in box.json("list")] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "named"), [("legacy", False), ("auto", False), ("auto", True)])
def test_a_server_started_at_home_finds_the_project_and_history_names_the_client(terminal, mode, named):
    (opened := terminal.home / "my 项目").mkdir()
    flags = ["--project", str(terminal.project)] if named else []
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "pi_memory", "mcp", *flags], env=terminal.env, cwd=terminal.home
    )

    async def roots(_):
        return ListRootsResult(roots=[Root(uri=opened.as_uri())])

    async def talk():
        info = Implementation(name="some-editor", version="1")
        async with Client(server, mode=mode, client_info=info, list_roots_callback=roots) as client:
            await client.call_tool("memory_save", {"text": "Staging needs the VPN"})

    asyncio.run(talk())
    project = terminal.project if named else opened
    [entry] = terminal.json("list", cwd=project)
    assert entry["scope"] == "project"
    assert "through some-editor" in terminal.cli("history", cwd=project).stdout
