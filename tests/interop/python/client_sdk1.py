"""A client on the 1.x SDK. Usage: client_sdk1.py streamableHttp|sse|ws URL"""

import asyncio
import sys

from exercise import CALLBACKS, exercise
from mcp import ClientSession
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.websocket import websocket_client

TRANSPORTS = {"streamableHttp": streamable_http_client, "sse": sse_client, "ws": websocket_client}


async def main(transport, url):
    async with TRANSPORTS[transport](url) as (read, write, *_), ClientSession(read, write, **CALLBACKS) as session:
        handshake = await session.initialize()
        await exercise(session, handshake.protocolVersion)


asyncio.run(main(*sys.argv[1:]))
