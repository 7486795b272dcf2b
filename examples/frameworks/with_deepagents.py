"""A deep agent in a sandbox. Set ANTHROPIC_API_KEY for a real model."""

import os

import scripted
from deepagents import create_deep_agent

from sandplug import create_sandbox
from sandplug.integrations.deepagents import SandplugBackend

model = "anthropic:claude-sonnet-5-6" if os.getenv("ANTHROPIC_API_KEY") else scripted.langchain()

with create_sandbox() as sb:
    agent = create_deep_agent(model=model, backend=SandplugBackend(sb))
    state = agent.invoke({"messages": f"Work in {sb.workdir}. {scripted.TASK}"})

for message in state["messages"][1:]:
    print(message.text)
