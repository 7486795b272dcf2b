"""A tool-calling loop for Claude. It needs the anthropic package.

For a real model set ANTHROPIC_API_KEY or, on Vertex, ANTHROPIC_VERTEX_PROJECT_ID and
CLOUD_ML_REGION.
"""

import os

import anthropic
import scripted

from sandplug import create_sandbox
from sandplug.integrations.tools import SandboxTools

if os.getenv("ANTHROPIC_VERTEX_PROJECT_ID"):
    client = anthropic.AnthropicVertex()
else:
    client = anthropic.Anthropic() if os.getenv("ANTHROPIC_API_KEY") else scripted.claude()

with create_sandbox() as sb:
    tools = SandboxTools(sb)
    messages = [{"role": "user", "content": scripted.TASK}]
    for _ in range(20):
        reply = client.messages.create(
            model="claude-sonnet-5-6",
            max_tokens=4096,
            tools=tools.declarations("anthropic"),
            messages=messages,
        )
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            print(*(block.text for block in reply.content if block.type == "text"))
            break
        results = [tools.dispatch("anthropic", call) for call in calls]
        print(*(result["content"] for result in results), sep="\n")
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})
