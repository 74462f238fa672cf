"""Makes each call and answers its question with the call's action. Usage: client_confirming.py sdk1|MODE URL CALLS"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import mcp


@asynccontextmanager
async def connect(mode, url, **callbacks):
    if mode != "sdk1":
        async with mcp.Client(url, mode=mode, **callbacks) as client:
            yield client
        return
    from mcp.client.streamable_http import streamable_http_client

    async with streamable_http_client(url) as (read, write, _), mcp.ClientSession(read, write, **callbacks) as session:
        await session.initialize()
        yield session


async def main(mode, url, calls):
    outcomes = []

    async def answer(_context, params):
        outcomes[-1]["questions"].append(params.message)
        action = outcomes[-1]["action"]
        return mcp.types.ElicitResult(action=action, content={"confirm": True} if action == "accept" else None)

    async with connect(mode, url, elicitation_callback=answer) as client:
        for name, arguments, action in json.loads(calls):
            outcomes.append({"action": action, "questions": []})
            result = (await client.call_tool(name, arguments)).model_dump(by_alias=True)
            outcomes[-1] |= {"text": result["content"][0]["text"], "isError": result["isError"]}
    print(json.dumps(outcomes))


asyncio.run(main(*sys.argv[1:]))
