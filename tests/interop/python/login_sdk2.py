"""Logs in with the 2.x SDK and calls echo. It prints where to log in. Usage: login_sdk2.py URL"""

import asyncio
import sys

from mcp import Client
from mcp.client.oauth import BrowserAuth


async def show(url):
    print(f"open {url}", flush=True)


async def main(url):
    async with Client(url, auth=BrowserAuth("Python 2", open_url=show)) as client:
        print("echoed", (await client.call_tool("echo", {"text": "tide"})).content[0].text)


asyncio.run(main(*sys.argv[1:]))
