"""An ADK agent with a sandbox for each session. Set GOOGLE_API_KEY for a real model."""

import asyncio
import os

import scripted
from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner
from google.genai import types

from sandplug.integrations.adk import SandplugToolset

toolset = SandplugToolset()
model = "gemini-3.5-flash" if os.getenv("GOOGLE_API_KEY") else scripted.adk()
runner = InMemoryRunner(Agent(name="coder", model=model, tools=[toolset]), app_name="example")


async def main():
    session = await runner.session_service.create_session(app_name="example", user_id="me")
    task = types.UserContent(scripted.TASK)
    try:
        async for event in runner.run_async(user_id="me", session_id=session.id, new_message=task):
            for result in event.get_function_responses():
                print(*result.response.values())
            if event.is_final_response() and event.content:
                print(event.content.parts[0].text)
    finally:
        await toolset.release(session)


asyncio.run(main())
