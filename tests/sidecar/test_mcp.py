"""`pi-memory mcp`, with the SDK's own client."""

import asyncio
import sys

import pytest
from mcp import Client, StdioServerParameters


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

            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["memory_search", "memory_save", "memory_forget", "memory_topic"]
            assert "Saved" in await call("memory_save", text="设备清单放在 NAS")
            assert "VPN" in await call("memory_search", query="cannot ship a release", limit=1)
            assert "review" in await call("memory_forget", id=own["id"])
            assert "No topic is active" in await call("memory_topic")
            assert (await call("memory_save", text=5)).startswith("error: Bad arguments")

    asyncio.run(talk())
    assert [entry["user"] for entry in box.json("list")] == [True, False]
