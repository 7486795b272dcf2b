"""Our A2A client against a real `a2a-sdk` server, and its client against the emulator."""

import asyncio
import threading
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, ClientFactory, create_text_message_object
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils import new_agent_text_message, new_task

from sandplug import OutcomeUnknownError, create_sandbox
from sandplug.testing.emulation.http import HttpEmulator
from sandplug_agentkit import Delegate, Progress, TaskFailedError, TaskResult, ToolCall, ToolResult

STORY = [
    Progress("Thinking.", "reasoning"),
    ToolCall("c1", "search", {"for": "it"}),
    ToolResult("c1", "search", {"found": True}),
]


def text(words, **metadata):
    return types.Part(types.TextPart(text=words, metadata=metadata or None))


def tool(adk_type, **data):
    data = {"id": "c1", "name": "search", **data}
    return types.Part(types.DataPart(data=data, metadata={"adk_type": adk_type}))


class Scripted(AgentExecutor):
    def __init__(self):
        self.contexts, self.cancelled, self.proceed = [], threading.Event(), threading.Event()

    async def execute(self, context, event_queue):
        self.contexts.append(context.context_id)
        order = context.get_user_input()
        if order == "chat":
            await event_queue.enqueue_event(new_agent_text_message("Hello.", context.context_id))
            return
        await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        for part in (
            text("Thinking.", adk_thought=True),
            tool("function_call", args={"for": "it"}),
            tool("function_response", response={"found": True}),
        ):
            await task.start_work(task.new_agent_message([part]))
        while order == "wait" and not self.proceed.is_set():
            await asyncio.sleep(0.01)
        if order == "fail":
            await task.failed(task.new_agent_message([text("No luck.")]))
            return
        await task.add_artifact([text("forty")], "answer")
        await task.add_artifact([text("-two")], "answer", append=True, last_chunk=True)
        await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class RealServer(HttpEmulator):
    def __init__(self, streaming):
        super().__init__()
        self.agent, self.streaming, self.requests = Scripted(), streaming, []

    def variables(self):
        return {}

    def application(self):
        card = types.AgentCard(
            name="scripted",
            description="Follows a script.",
            url="http://agent.invalid/rpc",
            version="1",
            capabilities=types.AgentCapabilities(streaming=self.streaming),
            default_input_modes=["text"],
            default_output_modes=["text"],
            skills=[],
        )
        handler = DefaultRequestHandler(self.agent, InMemoryTaskStore())
        application = A2AStarletteApplication(card, handler).build(rpc_url="/rpc")

        async def recording(scope, receive, send):
            self.requests.append(scope)
            self.loop = asyncio.get_running_loop()
            await application(scope, receive, send)

        return recording

    def delegate(self, **options):
        return Delegate(endpoint=f"{self.url}/?Authorization=token", tool_type="Skill", **options)


@pytest.fixture(params=[True, False], ids=["streaming", "polling"])
def server(request):
    with RealServer(request.param) as server:
        yield server


def check_story(events):
    assert events[1:4] == STORY
    assert "".join(event.text for event in events[4:-1]) == "forty-two"
    assert events[-1] == TaskResult("forty-two")


def test_a_conversation(server):
    delegate = server.delegate()
    check_story(list(delegate.stream("work", key="k")))
    assert delegate.run("chat", key="k") == TaskResult("Hello.")
    with pytest.raises(TaskFailedError, match="No luck"):
        delegate.run("fail", key="other")
    first, second, third = server.agent.contexts
    assert first == second != third


def test_a_dropped_connection_ends_in_the_result(server):
    events = []
    for event in server.delegate().stream("wait"):
        events.append(event)
        if isinstance(event, ToolResult):
            server.loop.call_soon_threadsafe(server.drop_connection, server.requests[-1])
            server.loop.call_soon_threadsafe(server.agent.proceed.set)
    check_story(events)
    assert len(server.agent.contexts) == 1
    assert server.faults.count("POST /rpc") > 1


def test_a_timeout_cancels(server):
    with pytest.raises(OutcomeUnknownError, match="asked to stop"):
        server.delegate(request_timeout=0.5).run("wait")
    assert server.agent.cancelled.is_set()


@pytest.mark.parametrize("streaming", [True, False])
def test_the_official_client_understands_the_emulator(emulator, streaming):
    async def main(query):
        async with httpx.AsyncClient(params=query, timeout=60) as http:
            reply = await http.get(f"{emulator.url}/.well-known/agent-card.json")
            card = types.AgentCard.model_validate(reply.json())
            card.url = emulator.url + urlsplit(card.url).path
            client = ClientFactory(ClientConfig(httpx_client=http, streaming=streaming)).create(
                card
            )
            message = create_text_message_object(content="$ echo forty-two")
            *_, (task, _) = [each async for each in client.send_message(message)]
            return task, await client.get_task(types.TaskQueryParams(id=task.id))

    with create_sandbox("agentkit?tool_id=t-skill") as sandbox:
        tasks = asyncio.run(main(dict(parse_qsl(urlsplit(emulator.endpoint(sandbox.id)).query))))
    for task in tasks:
        assert task.status.state == types.TaskState.completed
        assert "".join(part.root.text for part in task.artifacts[0].parts) == "forty-two\n"
