"""A client on the 2.x SDK that makes the given calls. Usage: client_merged.py auto|legacy|2026-07-28 URL CALLS"""

import asyncio
import json
import sys

from exercise import CALLBACKS
from mcp import Client


async def main(mode, url, calls):
    async with Client(url, mode=mode, **CALLBACKS) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(name, arguments) for name, arguments in json.loads(calls)]
    texts = ["\n".join(block.text for block in result.content) for result in results]
    print(json.dumps({"tools": tools, "texts": texts}))


asyncio.run(main(*sys.argv[1:]))
