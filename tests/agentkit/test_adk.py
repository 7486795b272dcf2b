"""The ADK agent, under the real runner."""

import asyncio

import pytest
from fastapi.openapi.models import HTTPBearer
from google.adk.agents import LlmAgent, LoopAgent
from google.adk.auth import AuthConfig, AuthCredential
from google.adk.auth.credential_service.in_memory_credential_service import (
    InMemoryCredentialService,
)
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

from sandplug import create_sandbox
from sandplug_agentkit.adk import AgentKitAgent

both_tools = pytest.mark.parametrize("tool", ["t-code", "t-skill"])


class Transferring(BaseLlm):
    """A coordinator's model that hands every message to the sandbox."""

    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        part = types.Part.from_function_call(name="transfer_to_agent", args={"agent_name": "box"})
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


class Chat:
    def __init__(self, agent, sessions=None, **services):
        self.sessions = sessions or InMemorySessionService()
        self.runner = Runner(
            app_name="app",
            agent=agent,
            session_service=self.sessions,
            auto_create_session=True,
            **services,
        )

    async def asay(self, text, user="ann", session="s1", **more):
        message = types.Content(role="user", parts=[types.Part(text=text)])
        events = self.runner.run_async(
            user_id=user, session_id=session, new_message=message, **more
        )
        return [event async for event in events]

    def say(self, text, **more):
        return asyncio.run(self.asay(text, **more))


def answer(events):
    assert not [event.error_message for event in events if event.error_code]
    assert events[-1].is_final_response()
    return events[-1].content.parts[0].text


@both_tools
def test_as_the_root_agent(cloud, tool):
    chat = Chat(AgentKitAgent(name="box", tool_id=tool))
    assert not cloud.faults.requests
    events = chat.say("$ echo kept | tee note")
    assert answer(events) == "kept\n"
    (call,) = [call for event in events for call in event.get_function_calls()]
    (response,) = [each for event in events for each in event.get_function_responses()]
    assert (call.args, call.id) == ({"command": "echo kept | tee note"}, response.id)
    assert any(event.partial and event.content.parts[0].thought for event in events)

    restarted = Chat(AgentKitAgent(name="box", tool_id=tool), chat.sessions)
    assert answer(restarted.say("$ cat note")) == "kept\n"
    first, second = cloud.submissions
    assert first.conversation == second.conversation
    assert tool == "t-code" or first.metadata == {"user_id": "ann", "session_id": "s1"}


@both_tools
def test_as_a_sub_agent(cloud, tool):
    box = AgentKitAgent(name="box", description="Runs tasks.", tool_id=tool)
    chat = Chat(LlmAgent(name="coordinator", model=Transferring(), sub_agents=[box]))
    for task, expected in (("$ echo kept > note", "The task is done."), ("$ cat note", "kept\n")):
        events = chat.say(task)
        assert (events[0].author, events[-1].author) == ("coordinator", "box")
        assert answer(events) == expected
    assert [each.text for each in cloud.submissions] == ["$ echo kept > note", "$ cat note"]


def test_each_user_session_and_agent_has_its_own_sandbox(cloud):
    chat = Chat(AgentKitAgent(name="box"))
    for who in ({}, {"user": "bob"}, {"session": "s2"}):
        chat.say("hello", **who)
    Chat(AgentKitAgent(name="other"), chat.sessions).say("hello")
    assert len({submission.sandbox_id for submission in cloud.submissions}) == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_loop_submits_each_round(cloud):
    loop = LoopAgent(name="loop", max_iterations=2, sub_agents=[AgentKitAgent(name="box")])
    assert answer(Chat(loop).say("$ echo x >> log; cat log")) == "x\nx\n"


@pytest.mark.parametrize(
    ("options", "task", "code"),
    [
        ({}, "$ exit 3", "TaskFailedError"),
        ({"request_timeout": 0.3}, "$ sleep 600", "OutcomeUnknownError"),
        ({"tool_id": "t-aio"}, "hello", "UnsupportedError"),
        ({}, " ", "ConfigError"),
    ],
)
def test_failures_are_error_events(cloud, options, task, code):
    last = Chat(AgentKitAgent(name="box", **options)).say(task)[-1]
    assert (last.error_code, last.author) == (code, "box")
    assert last.error_message == last.content.parts[0].text


def test_an_overlapping_turn_is_an_error_event_and_cancelling_stops_the_task(cloud):
    chat = Chat(AgentKitAgent(name="box"))

    async def main():
        first = asyncio.create_task(chat.asay("$ sleep 600"))
        while not cloud.submissions:
            await asyncio.sleep(0.01)
        second = await chat.asay("hello")
        first.cancel()
        await asyncio.wait([first])
        return second

    assert asyncio.run(main())[-1].error_code == "SandboxBusyError"
    assert cloud.faults.count("/cancel") == 1


@pytest.mark.parametrize("on_gone", ["raise", "replace"])
def test_the_user_is_told_of_a_lost_sandbox(cloud, on_gone):
    chat = Chat(AgentKitAgent(name="box", on_gone=on_gone))
    chat.say("one")
    cloud.machines.get(cloud.submissions[0].sandbox_id).end()
    events = chat.say("two")
    assert "is gone" in events[0].content.parts[0].text
    assert (events[-1].error_code == "SandboxGoneError") == (on_gone == "raise")
    assert answer(chat.say("three")) == "Done: three"
    cloud.machines.get(cloud.submissions[-1].sandbox_id).end()
    assert (chat.say("four")[-1].error_code == "SandboxGoneError") == (on_gone == "raise")


def test_keys_in_the_session_state_come_first(cloud, monkeypatch):
    monkeypatch.setitem(cloud.accounts, "of-ann", ("secret-of-ann", ""))
    monkeypatch.setenv("VOLCENGINE_SECRET_KEY", "wrong")
    chat = Chat(AgentKitAgent(name="box"))
    state = {"VOLCENGINE_ACCESS_KEY": "of-ann", "VOLCENGINE_SECRET_KEY": "secret-of-ann"}
    assert answer(chat.say("hello", state_delta=state)) == "Done: hello"
    assert chat.say("hello", user="bob")[-1].error_code == "AuthError"


def test_inbound_auth_is_that_of_the_user(cloud):
    def sign_in(callback_context):
        token = AuthCredential(auth_type="apiKey", api_key="token-of-ann")
        config = AuthConfig(
            auth_scheme=HTTPBearer(), credential_key="inbound_auth", exchanged_auth_credential=token
        )
        return (
            callback_context.save_credential(config) if callback_context.user_id == "ann" else None
        )

    agent = AgentKitAgent(name="box", before_agent_callback=sign_in)
    chat = Chat(agent, credential_service=InMemoryCredentialService())
    chat.say("hello")
    chat.say("hello", user="bob")
    tokens = [submission.headers.get("inbound_auth") for submission in cloud.submissions]
    assert tokens == ["token-of-ann", None]


def test_an_endpoint_and_its_key_stay_secret(cloud):
    with create_sandbox("agentkit") as sandbox:
        cloud.quirks.api_key = "sandbox-key"
        url = cloud.endpoint(sandbox.id)
        agent = AgentKitAgent(name="box", endpoint=url, tool_type="CodeEnv", api_key="sandbox-key")
        events = Chat(agent).say("hello")
    assert answer(events) == "Done: hello"
    shown = f"{agent!r} {agent.model_dump()} {events}"
    assert "sandbox-key" not in shown
    assert url.rpartition("=")[2] not in shown


def test_a_bad_budget_is_refused_at_once():
    with pytest.raises(ValueError, match="below 86400"):
        AgentKitAgent(name="box", request_timeout=86400)
