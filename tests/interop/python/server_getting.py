"""A stdio server that gets a URL, with clients that follow the proxy variables and with one that does not."""

import urllib.request

import httpx
from mcp.server.fastmcp import FastMCP

server = FastMCP("getting")


@server.tool()
async def get(client: str, url: str) -> str:
    if client == "httpx":
        async with httpx.AsyncClient() as session:
            return (await session.get(url)).text
    proxies = urllib.request.ProxyHandler({} if client == "direct" else None)
    return urllib.request.build_opener(proxies).open(url).read().decode()


server.run()
