"""The `mcp` library's own client, which also holds each answer to its tool's schema."""

import os

import anyio
from mcp import Client, StdioServerParameters


def calls(command, *asked, env=None):
    """Start the server, and return its tools and the result of each (tool, arguments)."""
    program, *words = map(str, command)

    async def session():
        async with Client(StdioServerParameters(command=program, args=words, env=env or dict(os.environ))) as client:
            return (await client.list_tools()).tools, [await client.call_tool(*each) for each in asked]

    return anyio.run(session)
