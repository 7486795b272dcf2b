"""The emulated A2A 0.3 agent of `Skill` sandboxes. A repeated message runs again."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import ClassVar

from starlette.requests import Request
from starlette.responses import Response

from ._server import Server
from ._state import TOOLS, Cloud, Json, Session, Submission
from ._turns import Turn

_STATES = {"completed": "completed", "failed": "failed", "interrupted": "canceled"}


@dataclass
class Task:
    turn: Turn
    context_id: str
    request: Json

    def update(self, index: int) -> Json | None:
        """What the turn's step is in A2A's terms, if anything."""
        kind, payload = self.turn.steps[index]
        ids = {"taskId": self.turn.id, "contextId": self.context_id}
        if kind == "message.delta":
            artifact = {"artifactId": "answer", "parts": [_text(payload["delta"])]}
            append = self.turn.steps[index - 1][0] == kind
            return {"kind": "artifact-update", **ids, "artifact": artifact, "append": append}
        status: Json = {"state": _STATES[payload["status"]] if "status" in payload else "working"}
        if part := _part(kind, payload):
            message = {"kind": "message", "messageId": f"{self.turn.id}-{index}", "role": "agent"}
            status["message"] = {**message, "parts": [part]}
        elif kind != "turn.completed":
            return None
        return {"kind": "status-update", **ids, "status": status, "final": "status" in payload}

    def snapshot(self, steps: int, history_length: int | None = None) -> Json:
        history, parts = [self.request], []
        status: Json = {"state": "submitted"}
        for update in filter(None, map(self.update, range(steps))):
            if "artifact" in update:
                parts += update["artifact"]["parts"]
            else:
                history += filter(None, [status.get("message")])
                status = update["status"]
        return {
            "kind": "task",
            "id": self.turn.id,
            "contextId": self.context_id,
            "status": status,
            "history": history[-(history_length or 0) :],
            "artifacts": [{"artifactId": "answer", "parts": parts}] if parts else [],
        }


class A2AServer(Server):
    routes: ClassVar = {"GET /.well-known/agent-card.json": "card", "POST /a2a": "call"}

    def __init__(self, cloud: Cloud, session: Session) -> None:
        super().__init__(cloud, session)
        self._tasks: dict[str, Task] = {}

    @property
    def installed(self) -> bool:
        return TOOLS[self.session.tool_id] == "Skill" and self.cloud.quirks.agent != "none"

    async def card(self, request: Request) -> Json:
        """Its `url` is how the agent sees itself, which is of no use outside the sandbox."""
        quirks = self.cloud.quirks
        return {
            "name": "emulated",
            "description": "Runs the lines of a task that start with a dollar sign.",
            "url": "http://agent.invalid:8000/a2a",
            "version": "1",
            "protocolVersion": "0.3.0",
            "preferredTransport": "JSONRPC" if quirks.agent == "current" else "GRPC",
            "capabilities": {"streaming": quirks.streaming},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [],
        }

    async def call(self, request: Request) -> Json | Response:
        body = await request.json()
        method, params, reply = body["method"], body["params"], {"jsonrpc": "2.0", "id": body["id"]}
        if method == "message/stream" and self.cloud.quirks.streaming:
            return self.event_stream(request, _updates(self._start(request, params), reply))
        if method == "message/send":
            task = self._start(request, params)
            if params.get("configuration", {}).get("blocking", True):
                async for _ in task.turn.follow():
                    pass
        elif method not in ("tasks/get", "tasks/cancel"):
            return {**reply, "error": {"code": -32601, "message": "Method not found"}}
        elif params["id"] in self._tasks:
            task = self._tasks[params["id"]]
        else:
            return {**reply, "error": {"code": -32001, "message": "Task not found"}}
        if method == "tasks/cancel":
            if task.turn.status != "running":
                return {**reply, "error": {"code": -32002, "message": "Task cannot be canceled"}}
            await task.turn.interrupt()
        return {**reply, "result": task.snapshot(len(task.turn.steps), params.get("historyLength"))}

    def _start(self, request: Request, params: Json) -> Task:
        message, machine = params["message"], self.session.machine
        text = "".join(part["text"] for part in message["parts"])
        task = Task(Turn(machine, text), message.get("contextId") or uuid.uuid4().hex, message)
        self._tasks[task.turn.id] = task
        metadata = params.get("metadata") or {}
        submission = Submission(machine.id, text, task.context_id, dict(request.headers), metadata)
        self.cloud.submissions.append(submission)
        return task


async def _updates(task: Task, reply: Json) -> AsyncIterator[Json]:
    yield {**reply, "result": task.snapshot(0)}
    async for index, _ in task.turn.follow():
        if update := task.update(index):
            yield {**reply, "result": update}


def _text(text: str, **metadata: object) -> Json:
    return {"kind": "text", "text": text, "metadata": metadata}


def _part(kind: str, payload: Json) -> Json | None:
    """In the encoding of Google ADK."""
    if kind == "reasoning.delta":
        return _text(payload["delta"], adk_thought=True)
    if "error" in payload:
        return _text(payload["error"]["message"])
    if not (item := payload.get("item")):
        return None
    data = {"id": item["id"], "name": "bash"}
    if kind == "tool.started":
        data["args"], adk_type = {"command": item["command"]}, "function_call"
    else:
        response = {"output": item["aggregatedOutput"], "exit_code": item["exitCode"]}
        data["response"], adk_type = response, "function_response"
    return {"kind": "data", "data": data, "metadata": {"adk_type": adk_type}}
