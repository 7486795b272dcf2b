"""Real VeADK agents, with scripted models, on the AgentKit emulator."""

import asyncio
import subprocess
import sys

import pytest
from google.adk.artifacts import InMemoryArtifactService
from google.adk.models import BaseLlm, LlmResponse
from google.genai import types
from veadk import Agent, Runner

from sandplug import ConfigError, create_sandbox, list_sandboxes
from sandplug.integrations.adk import SandplugCodeExecutor, SandplugEnvironment, SandplugToolset
from sandplug_agentkit.adk import AgentKitAgent

pytestmark = pytest.mark.usefixtures("emulator")


class Scripted(BaseLlm):
    """Gives its parts in turn. For `None`, it repeats the last thing that it was shown."""

    model: str = "scripted"
    script: list

    async def generate_content_async(self, llm_request, stream=False):
        last = llm_request.contents[-1].parts[-1]
        shown = last.function_response.response if last.function_response else last.text
        part = self.script.pop(0) or types.Part(text=f"Saw {shown}")
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


def call(name, **arguments):
    return types.Part.from_function_call(name=name, args=arguments)


def chat(agent):
    runner = Runner(agent=agent, app_name=agent.name, artifact_service=InMemoryArtifactService())
    return lambda text, user="ann": asyncio.run(runner.run(text, user_id=user, session_id="s1"))


def test_each_user_has_a_sandbox_that_lasts_between_turns():
    read = call("bash", command="cat note")
    script = [call("write", path="note", content="kept"), None, read, None, read, None]
    say = chat(Agent(name="a", model=Scripted(script=script), tools=[SandplugToolset("agentkit")]))
    before = len(list_sandboxes("agentkit"))
    say("Take a note.")
    assert "kept" in say("Read it.")
    assert "No such file" in say("Read it.", user="bob")
    assert len(list_sandboxes("agentkit")) == before + 2


def test_code_blocks_run_in_the_sandbox():
    script = [types.Part(text="```python\nprint(6 * 7)\n```"), None]
    executor = SandplugCodeExecutor("agentkit")
    assert "42" in chat(Agent(name="b", model=Scripted(script=script), code_executor=executor))(
        "Go"
    )


def test_a_coordinator_hands_a_task_to_the_sandboxs_agent(emulator):
    model = Scripted(script=[call("transfer_to_agent", agent_name="box")])
    say = chat(Agent(name="c", model=model, sub_agents=[AgentKitAgent(name="box")]))
    earlier = len(emulator.submissions)  # Other tests share the emulator.
    assert say("$ echo $((6 * 7))") == "42\n"
    assert len(emulator.submissions) == earlier + 1


def test_an_environment_is_refused_where_adk_would_share_it_between_users():
    with pytest.raises(ConfigError, match="google-adk"):
        SandplugEnvironment("agentkit")


def test_the_command_line_works_with_veadks_click():
    with create_sandbox("agentkit") as sandbox:
        command = [sys.executable, "-m", "sandplug"]
        assert (
            subprocess.check_output([*command, "run", "-s", sandbox.uri, "--", "echo hi"])
            == b"hi\n"
        )
        assert sandbox.id.encode() in subprocess.check_output([*command, "ls"])
