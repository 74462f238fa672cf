"""A stdio server on the 2.x SDK. It speaks both eras, and asks its question in the way of the one in use."""

from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("python-sdk2")


class Who(BaseModel):
    name: str


def ask_name() -> Elicit[Who]:
    return Elicit("What is your name?", Who)


@server.tool()
def greet(who: Annotated[Who, Resolve(ask_name)]) -> str:
    """Asks for a name."""
    return f"Hello, {who.name}"


server.run()
