"""Calls MCP tools with the official client, and prints what came back as JSON.

    mcp_client.py URL TOKEN MODE CALLS

MODE is the client's: `auto`, or `legacy` for the `initialize` handshake. CALLS is a JSON list of [tool, arguments].
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


def as_json(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def call(client, tool, arguments):
    try:
        return as_json(await client.call_tool(tool, arguments))
    except MCPError as error:
        return {"protocolError": str(error)}


async def main(url, token, mode, calls):
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as http:
        async with Client(streamable_http_client(url, http_client=http), mode=mode) as client:
            tools = [as_json(tool) for tool in (await client.list_tools()).tools]
            results = [await call(client, tool, arguments) for tool, arguments in json.loads(calls)]
    print(json.dumps({"tools": tools, "results": results}))


asyncio.run(main(*sys.argv[1:]))
