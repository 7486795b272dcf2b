"""What the two protocols share. It runs on our own loop."""

from __future__ import annotations

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx

from sandplug import ProviderError

from .._gateway import Gateway
from .._http import Json, excerpt, parse_object, redact
from .events import Progress, TaskEvent, TaskFailedError, ToolCall, ToolResult

Emit = Callable[[TaskEvent], Awaitable[None]]

RETRY_PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 8, 8)
SILENCE_SECONDS = 60.0
_MAX_EVENT_BYTES = 4 * 2**20
_LINE_END = re.compile(rb"\r\n|\r|\n")


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """`id` names this task and `conversation` its key, both within this one sandbox."""

    text: str = field(repr=False)
    id: str
    conversation: str
    inbound_auth: str = field(repr=False)
    metadata: Mapping[str, str]


class RemoteAgent(ABC):
    """One task's dealings with the agent in a sandbox.

    Attributes:
        context_id: What a later task needs in order to continue the conversation, if anything.
        identified: Set once the agent has named the task, or never will.
        refused: The task certainly did not start.
        ended: The agent has reported the task's end.
    """

    def __init__(self, gateway: Gateway, task: Assignment, emit: Emit) -> None:
        self.context_id: str | None = None
        self.identified = anyio.Event()
        self.refused = self.ended = False
        self._gateway = gateway
        self._task = task
        self._headers = {"inbound_auth": task.inbound_auth} if task.inbound_auth else {}
        self._emit = emit
        self._calls: set[str] = set()
        self._results: set[str] = set()
        gateway.secrets = gateway.secrets | {task.inbound_auth}

    @abstractmethod
    async def check(self) -> None:
        """Get ready to submit. Safe to repeat. Raises `UnsupportedError` for another protocol."""

    @abstractmethod
    async def perform(self) -> str:
        """Submit the task, report its events and return its answer."""

    @abstractmethod
    async def stop(self) -> bool:
        """Ask for the task to be stopped. Returns whether the agent took that request."""

    def clean(self, value: Any) -> Any:
        """Agents print their environment and their requests, and events end up in transcripts."""
        if isinstance(value, dict):
            return {name: self.clean(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.clean(each) for each in value]
        return redact(value, self._gateway.secrets) if isinstance(value, str) else value

    async def _progress(self, event: Progress) -> None:
        if event.text:
            await self._emit(dataclasses.replace(event, text=self.clean(event.text)))

    async def _tool_call(self, call_id: str, name: str, arguments: Json) -> None:
        if call_id not in self._calls:
            self._calls.add(call_id)
            await self._emit(ToolCall(call_id, name, self.clean(arguments)))

    async def _tool_result(self, call_id: str, name: str, output: Json) -> None:
        await self._tool_call(call_id, name, {})
        if call_id not in self._results:
            self._results.add(call_id)
            await self._emit(ToolResult(call_id, name, self.clean(output)))

    def _failure(self, status: str, reason: str) -> TaskFailedError:
        words = excerpt(reason, self._gateway.secrets)
        return TaskFailedError(f"The task ended as {status}: {words}".rstrip(": "), status)


async def server_events(response: httpx.Response) -> AsyncIterator[Json]:
    """The JSON in each whole event of an SSE stream.

    Lines are split as bytes: httpx would also split them at U+2028, which JSON may hold.
    """
    pending, data, after_cr = b"", bytearray(), False
    async for chunk in response.aiter_bytes():
        *lines, rest = _LINE_END.split(chunk.removeprefix(b"\n") if after_cr else chunk)
        after_cr = chunk.endswith(b"\r")
        for line in lines:
            line, pending = pending + line, b""
            if line.startswith(b"data:"):
                data += line[5:] + b"\n"
            elif data and not line:
                if data.strip():
                    yield parse_object(data.decode(errors="replace"))
                data.clear()
        pending += rest
        if len(pending) + len(data) > _MAX_EVENT_BYTES:
            raise ProviderError("The agent sent an event of over 4 MiB.")
