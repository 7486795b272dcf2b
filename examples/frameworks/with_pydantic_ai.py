"""A Pydantic AI agent with a sandbox as its workspace. Set ANTHROPIC_API_KEY for a real model."""

import asyncio
import os

import scripted
from pydantic_ai import Agent, RunContext

from sandplug.integrations.pydantic_ai import SandplugWorkspace

has_key = os.getenv("ANTHROPIC_API_KEY")
agent = Agent("anthropic:claude-sonnet-5-6" if has_key else scripted.pydantic_ai())


@agent.tool
async def bash(ctx: RunContext, command: str) -> str:
    """Run a shell command."""
    result = await ctx.workspace.run(command, shell=True, timeout=120)
    print(result.stdout + result.stderr)
    return f"{result.stdout}{result.stderr}[exit code {result.exit_code}]"


async def main():
    async with SandplugWorkspace() as workspace:
        print((await agent.run(scripted.TASK, workspace=workspace)).output)


asyncio.run(main())
