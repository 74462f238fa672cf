"""A client on the 2.x SDK. Usage: client_sdk2.py auto|legacy|2026-07-28 URL"""

import asyncio
import sys

from exercise import CALLBACKS, exercise
from mcp import Client


async def main(mode, url):
    async with Client(url, mode=mode, **CALLBACKS) as client:
        await exercise(client, client.protocol_version)


asyncio.run(main(*sys.argv[1:]))
