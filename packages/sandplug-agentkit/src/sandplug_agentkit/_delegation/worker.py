"""Codex Worker protocol v1, which `CodeEnv` sandboxes speak."""

from __future__ import annotations

import contextlib
from typing import Any
from urllib.parse import quote

import anyio

from sandplug import AuthError, OutcomeUnknownError, ProviderError, UnsupportedError

from .._gateway import WORKER_PREFIX, GatewayError
from .._http import Json, as_object, as_text
from . import agent
from .agent import RemoteAgent, server_events
from .events import Progress

_FINAL = ("completed", "failed", "interrupted", "unknown")
_OUTPUT = ("status", "aggregatedOutput", "exitCode", "durationMs", "result", "error")
_NEEDED = "Use a code-env image from 1.1.2.3 on, or check tool_type."


class CodexWorker(RemoteAgent):
    _thread = _turn = _answer = ""
    _cursor = 0

    async def check(self) -> None:
        try:
            ready = await self._ask("GET", "/readyz")
        except GatewayError as error:
            if error.no_route or error.status == 404:
                raise UnsupportedError(f"This image has no Codex worker. {_NEEDED}") from error
            raise
        abilities = ready.get("capabilities")
        if ready.get("schemaVersion") != 1 or "tool_events" not in (abilities or ()):
            raise UnsupportedError(
                f"This image's Codex worker lacks protocol version 1 with tool_events. {_NEEDED}"
            )
        # The same key leads every task of a conversation to the same thread.
        thread = await self._ask("POST", "/sessions", key=self._task.conversation, json={})
        if thread.get("status") != "ready" or not as_text(thread.get("sessionId")):
            raise ProviderError(
                "The Codex worker's thread for this conversation is not ready. No other is made, "
                "because that would forget the conversation."
            )
        self._thread = thread["sessionId"]

    async def perform(self) -> str:
        await self._submit()
        self.identified.set()
        failures = 0
        while True:
            before, reason = self._cursor, "The stream ended early."
            try:
                if (ending := await self._listen()) is not None:
                    return self._conclude(ending)
            except GatewayError as error:
                if not error.retryable:
                    raise
                if error.silent:  # A long tool call says nothing.
                    continue
                reason = str(error)
            failures = 0 if self._cursor > before else failures + 1
            if failures >= len(agent.RETRY_PAUSES):
                if not await self._is_running():
                    raise ProviderError(reason)
                failures = 0
            await anyio.sleep(agent.RETRY_PAUSES[failures])

    async def stop(self) -> bool:
        self._turn = self._turn or await self._find_turn()
        while (state := await self._ask("GET", self._route())).get("status") not in _FINAL:
            if state.get("codexTurnId"):  # Until then there is nothing that it could cancel.
                await self._ask("POST", self._route("cancel"))
                return True
            await anyio.sleep(0.25)
        return False

    async def _submit(self) -> None:
        """Every copy bears the same key, so the worker starts one turn."""
        request: Json = {"key": self._task.id, "json": {"task": self._task.text}}
        doubtful = False
        for pause in (*agent.RETRY_PAUSES[:4], None):
            try:
                self._turn = as_text((await self._ask("POST", self._route(), **request))["turnId"])
                return
            except AuthError:
                self.refused = not doubtful
                raise
            except GatewayError as error:
                doubtful |= not error.refused
                if pause is None or not error.retryable:
                    self.refused = not doubtful
                    if self.refused:
                        raise
                    break
                await anyio.sleep(pause)
        self._turn = await self._find_turn()

    async def _find_turn(self) -> str:
        found = await self._ask("GET", self._route("by-key", self._task.id))
        return as_text(found["turnId"])

    async def _is_running(self) -> bool:
        with contextlib.suppress(GatewayError):
            return (await self._ask("GET", self._route())).get("status") not in _FINAL
        return False

    async def _listen(self) -> Json | None:
        """Report the events after the cursor, and return the final one's payload if it comes."""
        headers = {**self._headers, "Last-Event-ID": str(self._cursor)}
        route, seconds = WORKER_PREFIX + self._route("events"), agent.SILENCE_SECONDS
        async with self._gateway.open("GET", route, headers=headers, seconds=seconds) as response:
            async for event in server_events(response):
                number, owner = event.get("eventId"), (event.get("sessionId"), event.get("turnId"))
                if event.get("schemaVersion") != 1 or not isinstance(number, int):
                    raise ProviderError("The worker's events have expired, or cannot be read.")
                if owner != (self._thread, self._turn):
                    raise ProviderError("The worker sent an event of another task.")
                if number > self._cursor:
                    self._cursor, payload = number, as_object(event.get("payload"))
                    if event.get("type") == "turn.completed":
                        return payload
                    await self._report(as_text(event.get("type")), payload)
        return None

    async def _report(self, kind: str, payload: Json) -> None:
        delta, text = as_text(payload.get("delta")), as_text(payload.get("text"))
        if kind == "message.delta":
            await self._progress(Progress(delta))
        elif kind == "reasoning.delta":
            await self._progress(Progress(delta, "reasoning"))
        elif kind == "tool.delta":
            await self._progress(Progress(delta, "tool_output", str(payload.get("itemId"))))
        elif kind == "message.completed" and payload.get("phase") == "commentary":
            await self._progress(Progress(text, "commentary"))
        elif kind == "message.completed":
            self._answer = text
        elif kind in ("tool.started", "tool.completed"):
            item = dict(as_object(payload.get("item")))
            call_id, item_type = str(item.pop("id", self._cursor)), item.pop("type", "tool")
            name = str(item.pop("tool", None) or item_type)
            output = {field: item.pop(field) for field in _OUTPUT if field in item}
            await self._tool_call(call_id, name, item)
            if kind == "tool.completed":
                await self._tool_result(call_id, name, output)

    def _conclude(self, ending: Json) -> str:
        status = as_text(ending.get("status")) or "unknown"
        self.ended = True
        if status == "completed":
            return as_text(ending.get("finalText")) or self._answer
        if status == "unknown":
            raise OutcomeUnknownError("The worker lost track of the task: its outcome is unknown.")
        reason = as_object(ending.get("error")).get("message") or ending.get("reason")
        raise self._failure(status, as_text(reason))

    def _route(self, *more: str) -> str:
        parts = ("sessions", self._thread, "turns", self._turn, *more)
        return "".join(f"/{quote(part, safe='')}" for part in parts if part)

    async def _ask(self, method: str, route: str, *, key: str = "", **body: Any) -> Json:
        headers = {**self._headers, "Idempotency-Key": key} if key else self._headers
        return await self._gateway.json(method, WORKER_PREFIX + route, headers=headers, **body)
