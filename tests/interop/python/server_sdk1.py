"""A stdio server on the 1.x SDK, which answers `server/discover` with -32602 and not -32601."""

from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

server = FastMCP("python-sdk1")


class Who(BaseModel):
    name: str


@server.tool()
async def greet(context: Context) -> str:
    """Asks for a name."""
    answer = await context.elicit("What is your name?", Who)
    return f"Hello, {answer.data.name}"


server.run()
