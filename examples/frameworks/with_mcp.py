"""Claude with the tools of `sandplug mcp`. It needs the mcp extra and the anthropic package.

Set ANTHROPIC_API_KEY for a real model.
"""

import asyncio
import os
import sys

import anthropic
import scripted
from mcp import Client, StdioServerParameters

claude = anthropic.Anthropic() if os.getenv("ANTHROPIC_API_KEY") else scripted.claude()
# The server needs SANDPLUG_SANDBOX and the provider's credentials. No sandbox sees them.
server = StdioServerParameters(
    command=sys.executable, args=["-m", "sandplug", "mcp"], env=dict(os.environ)
)


async def answer(client, call):
    result = await client.call_tool(call.name, call.input)
    print(text := result.content[0].text)
    return {"type": "tool_result", "tool_use_id": call.id, "content": text}


async def main():
    async with Client(server) as client:
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
            for tool in (await client.list_tools()).tools
        ]
        messages = [{"role": "user", "content": scripted.TASK}]
        for _ in range(20):
            reply = claude.messages.create(
                model="claude-sonnet-5-6", max_tokens=4096, tools=tools, messages=messages
            )
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                print(*(block.text for block in reply.content if block.type == "text"))
                break
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": [await answer(client, c) for c in calls]})


asyncio.run(main())
