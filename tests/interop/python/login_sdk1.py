"""Logs in with the 1.x SDK and calls echo. It prints where to log in, and reads the redirect from stdin.

Usage: login_sdk1.py URL REDIRECT
"""

import asyncio
import sys
from urllib.parse import parse_qs, urlsplit

import httpx
from mcp import ClientSession
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def show(url):
    print(f"open {url}", flush=True)


async def read_redirect():
    query = parse_qs(urlsplit((await asyncio.to_thread(input)).strip()).query)
    return query["code"][0], query["state"][0]


async def main(url, redirect):
    metadata = OAuthClientMetadata(client_name="Python 1", redirect_uris=[redirect])
    async with (
        httpx.AsyncClient(auth=OAuthClientProvider(url, metadata, Storage(), show, read_redirect)) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        print("echoed", (await session.call_tool("echo", {"text": "tide"})).content[0].text)


asyncio.run(main(*sys.argv[1:]))
