"""An OpenAI Agents SDK agent in a sandbox. Set OPENAI_API_KEY for a real model."""

import asyncio
import os

import scripted
from agents import RunConfig, Runner
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.snapshot import NoopSnapshotSpec

from sandplug.integrations.openai_agents import SandplugSandboxClient

model = None if os.getenv("OPENAI_API_KEY") else scripted.openai_agents()  # None: the default.
agent = SandboxAgent(name="coder", model=model, capabilities=[Shell()])
sandbox = SandboxRunConfig(client=SandplugSandboxClient(), snapshot=NoopSnapshotSpec())
config = RunConfig(sandbox=sandbox, tracing_disabled=True)

result = asyncio.run(Runner.run(agent, scripted.TASK, run_config=config))
for item in result.new_items:
    if item.type == "tool_call_output_item":
        print(item.output)
print(result.final_output)
