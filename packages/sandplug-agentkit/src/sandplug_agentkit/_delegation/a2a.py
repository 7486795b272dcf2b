"""A2A 0.3 over JSON-RPC, which `Skill` sandboxes speak."""

from __future__ import annotations

import hashlib
import json
import uuid
from urllib.parse import quote, urlsplit

import anyio

from sandplug import AuthError, ProviderError, UnsupportedError

from .._gateway import Gateway, GatewayError
from .._http import Json, as_object, as_objects, as_text, excerpt
from . import agent
from .agent import Assignment, Emit, RemoteAgent, server_events
from .events import Progress

_FAILED = ("failed", "canceled", "rejected", "input-required", "auth-required")
_ENDED = ("completed", *_FAILED)
_INTERNAL_ERROR = -32603
# The request was not understood or not allowed, so no task came of it.
_REFUSALS = (-32700, -32600, -32601, -32602, -32004, -32005)
_ADVICE = "Use a Skill image, or check tool_type."


class _RpcError(ProviderError):
    code: object


class A2AAgent(RemoteAgent):
    def __init__(self, gateway: Gateway, task: Assignment, emit: Emit) -> None:
        super().__init__(gateway, task, emit)
        self._route = self._task_id = self._state = self._status_text = self._last_text = ""
        self._streams = False
        self._seen_messages: set[object] = set()
        self._said: set[str] = set()
        self._artifacts: dict[tuple[str, bool], str] = {}  # By id, and whether it is reasoning.

    async def check(self) -> None:
        try:
            route = "/.well-known/agent-card.json"
            card = await self._gateway.json("GET", route, headers=self._headers)
        except GatewayError as error:
            if error.no_route or error.status in (200, 404):
                raise UnsupportedError(f"This image has no A2A agent card. {_ADVICE}") from error
            raise
        main = {"url": card.get("url"), "transport": card.get("preferredTransport") or "JSONRPC"}
        interfaces = (main, *as_objects(card.get("additionalInterfaces")))
        url = next(
            (each.get("url") for each in interfaces if each.get("transport") == "JSONRPC"), 0
        )
        if not isinstance(url, str) or not str(card.get("protocolVersion", "0.")).startswith("0."):
            raise UnsupportedError(f"This image's agent lacks A2A 0.3 over JSON-RPC. {_ADVICE}")
        # The card's host is the agent's own view of itself, and must never get our secrets.
        self._route = "/" + quote(urlsplit(url).path.lstrip("/"), safe="/%:")
        self._streams = as_object(card.get("capabilities")).get("streaming") is True

    async def perform(self) -> str:
        try:
            await self._submit()
        except (ProviderError, AuthError) as error:
            if not (self._task_id or self._state):
                self.refused = (
                    isinstance(error, AuthError)
                    or (isinstance(error, GatewayError) and error.refused)
                    or (isinstance(error, _RpcError) and error.code in _REFUSALS)
                )
                raise
        if not (self._task_id or self._state):
            raise ProviderError("The agent's reply named no task.")
        await self._poll()
        self.ended = True
        if self._state != "completed":
            raise self._failure(self._state, self._status_text)
        texts = [text for (_, thought), text in self._artifacts.items() if text and not thought]
        return "\n".join(texts) or self._status_text or self._last_text

    async def stop(self) -> bool:
        return bool(self._task_id and await self._ask("tasks/cancel", {"id": self._task_id}))

    async def _submit(self) -> None:
        """Sent once, whatever happens: nothing says that a server spots a repeated message."""
        task = self._task
        message: Json = {"kind": "message", "messageId": task.id, "role": "user"}
        message["parts"] = [{"kind": "text", "text": task.text}]
        if self.context_id:
            message["contextId"] = self.context_id
        params: Json = {"message": message, "metadata": dict(task.metadata)}
        if not self._streams:
            params["configuration"] = {"blocking": False}
        async with self._gateway.open(
            "POST",
            self._route,
            headers={**self._headers, "Accept": "text/event-stream, application/json"},
            seconds=86400,  # Before the task is named, giving up would lose it.
            json=_request("message/stream" if self._streams else "message/send", params),
        ) as response:
            if "text/event-stream" not in response.headers.get("content-type", ""):
                await self._take(self._result(await self._gateway.read_json(response, self._route)))
                return
            events = server_events(response)
            while self._state not in _ENDED:
                reply = None
                with anyio.move_on_after(agent.SILENCE_SECONDS if self._task_id else None):
                    reply = await anext(events, None)
                if reply is None:
                    return
                await self._take(self._result(reply))

    async def _poll(self) -> None:
        pause, failures = 0.0, 0
        while self._state not in _ENDED:
            await anyio.sleep(pause)
            try:
                task = await self._ask("tasks/get", {"id": self._task_id, "historyLength": 20})
            except ProviderError as error:
                if not error.retryable or failures == len(agent.RETRY_PAUSES):
                    raise
                pause, failures = agent.RETRY_PAUSES[failures], failures + 1
            else:
                pause, failures = min(pause * 2 + 0.05, 1.0), 0
                await self._take(task)

    async def _take(self, result: Json) -> None:
        """Snapshots repeat what has been streamed, so only what is new is reported."""
        kind = result.get("kind")
        self.context_id = as_text(result.get("contextId")) or self.context_id
        if kind == "message" and not self._task_id:
            self._state = "completed"
        elif task_id := as_text(result.get("id" if kind == "task" else "taskId")):
            self._task_id = task_id
            self.identified.set()
        status = as_object(result.get("status"))
        self._state = as_text(status.get("state")) or self._state
        messages = [result] if kind == "message" else as_objects(result.get("history"))
        for message in messages:
            await self._take_message(message)
        if self._state in _ENDED:
            self._status_text = _text_of(as_object(status.get("message")), thought=False)
        await self._take_message(as_object(status.get("message")))
        for artifact in as_objects(result.get("artifacts") or [result.get("artifact")]):
            await self._take_artifact(artifact, append=result.get("append") is True)

    async def _take_message(self, message: Json) -> None:
        identity = str(message.get("messageId") or message)
        if message.get("role") != "agent" or identity in self._seen_messages:
            return
        self._seen_messages.add(identity)
        self._last_text = _text_of(message, thought=False) or self._last_text
        self._said.add(self._last_text)
        for part in as_objects(message.get("parts")):
            await self._take_tool(part)
            await self._say(as_text(part.get("text")), thought=_is_thought(part))

    async def _take_artifact(self, artifact: Json, *, append: bool) -> None:
        for part in as_objects(artifact.get("parts")):
            await self._take_tool(part)
        for thought in (True, False):
            slot = (as_text(artifact.get("artifactId")), thought)
            before, text = self._artifacts.get(slot, ""), _text_of(artifact, thought=thought)
            self._artifacts[slot] = whole = before + text if append else text
            # An ADK server repeats its last message as the artifact.
            if append or text not in self._said:
                await self._say(whole.removeprefix(before), thought=thought)

    async def _take_tool(self, part: Json) -> None:
        kind, data = as_object(part.get("metadata")).get("adk_type"), as_object(part.get("data"))
        if kind not in ("function_call", "function_response"):
            return
        digest = hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]
        call_id, name = as_text(data.get("id")) or digest, as_text(data.get("name"))
        if kind == "function_call":
            await self._tool_call(call_id, name, as_object(data.get("args")))
        else:
            await self._tool_result(call_id, name, as_object(data.get("response")))

    async def _say(self, text: str, *, thought: bool) -> None:
        if thought:
            self._said.add(text)
        await self._progress(Progress(text, "reasoning" if thought else "message"))

    async def _ask(self, method: str, params: Json) -> Json:
        request = _request(method, params)
        reply = await self._gateway.json("POST", self._route, headers=self._headers, json=request)
        return self._result(reply)

    def _result(self, reply: Json) -> Json:
        if not (problem := as_object(reply.get("error"))):
            return as_object(reply.get("result"))
        code, words = problem.get("code"), as_text(problem.get("message"))
        message = f"The agent answered with error {code}: {excerpt(words, self._gateway.secrets)}"
        error = _RpcError(message, retryable=code == _INTERNAL_ERROR)
        error.code = code
        raise error


def _request(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}


def _is_thought(part: Json) -> bool:
    return bool(as_object(part.get("metadata")).get("adk_thought"))


def _text_of(holder: Json, *, thought: bool) -> str:
    parts = as_objects(holder.get("parts"))
    return "".join(as_text(part.get("text")) for part in parts if _is_thought(part) == thought)
