"""What both Python clients do. They report what they saw, and the test judges it."""

import json

from mcp import types


async def on_elicitation(_context, _params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def on_sampling(_context, _params):
    content = types.TextContent(type="text", text="sampled by Ada")
    return types.CreateMessageResult(role="assistant", model="none", content=content)


CALLBACKS = {"elicitation_callback": on_elicitation, "sampling_callback": on_sampling}


async def exercise(client, version):
    """Calls the tools of server-everything, or the one tool of a server that only greets."""
    progress = []

    async def on_progress(done, _total, _message):
        progress.append(done)

    async def call(name, arguments, **options):
        result = await client.call_tool(name, arguments, **options)
        return "\n".join(block.text for block in result.content)

    tools = [tool.name for tool in (await client.list_tools()).tools]
    report = {"version": version, "tools": tools, "progress": progress}
    if tools == ["greet"]:
        report["greeting"] = await call("greet", {})
    else:
        report["echo"] = await call("echo", {"message": "tide 🌊"})
        await call("trigger-long-running-operation", {"duration": 0.6, "steps": 3}, progress_callback=on_progress)
        report["elicitation"] = await call("trigger-elicitation-request", {})
        report["sampling"] = await call("trigger-sampling-request", {"prompt": "from Ada"})
    print(json.dumps(report))
