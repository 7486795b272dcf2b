"""The emulated Codex worker of `CodeEnv` sandboxes."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator
from typing import ClassVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ._server import Server
from ._state import TOOLS, Cloud, Json, Session, Submission
from ._turns import Turn

_TURNS = "/v1/codex-worker/sessions/([^/]+)/turns"


class WorkerServer(Server):
    routes: ClassVar = {
        "GET /v1/codex-worker/readyz": "ready",
        "POST /v1/codex-worker/sessions": "open_thread",
        f"POST {_TURNS}": "start",
        f"GET {_TURNS}/by-key/([^/]+)": "find",
        f"GET {_TURNS}/([^/]+)": "describe",
        f"POST {_TURNS}/([^/]+)/cancel": "cancel",
        f"GET {_TURNS}/([^/]+)/events": "events",
    }

    def __init__(self, cloud: Cloud, session: Session) -> None:
        super().__init__(cloud, session)
        self._threads: dict[str, str] = {}
        self._keys: dict[tuple[str, str], str] = {}
        self.turns: dict[tuple[str, str], Turn] = {}
        self._looked_at: set[str] = set()

    @property
    def installed(self) -> bool:
        return TOOLS[self.session.tool_id] == "CodeEnv" and self.cloud.quirks.agent != "none"

    async def ready(self, request: Request) -> Json:
        current = self.cloud.quirks.agent == "current"
        return {"schemaVersion": 1, "capabilities": ["tool_events"] if current else []}

    async def open_thread(self, request: Request) -> Json:
        thread = self._threads.setdefault(request.headers["idempotency-key"], uuid.uuid4().hex)
        return {"sessionId": thread, "status": "ready"}

    async def start(self, request: Request, thread: str) -> Json | Response:
        key, task = (thread, request.headers["idempotency-key"]), (await request.json())["task"]
        if thread not in self._threads.values():
            return _error(404, "session not found")
        if key not in self._keys:
            mine = (turn for (owner, _), turn in self.turns.items() if owner == thread)
            if any(turn.status == "running" for turn in mine):
                return _error(409, "a turn is running")
            machine = self.session.machine
            turn = Turn(machine, task)
            self.turns[thread, turn.id], self._keys[key] = turn, turn.id
            self.cloud.submissions.append(
                Submission(machine.id, task, thread, dict(request.headers))
            )
        return {"turnId": self._keys[key]}

    async def find(self, request: Request, thread: str, key: str) -> Json | Response:
        turn_id = self._keys.get((thread, key))
        return {"turnId": turn_id} if turn_id else _error(404, "turn not found")

    async def describe(self, request: Request, thread: str, turn_id: str) -> Json | Response:
        """A turn gets its `codexTurnId` only after the first look."""
        if not (turn := self.turns.get((thread, turn_id))):
            return _error(404, "turn not found")
        codex_id = f"codex-{turn_id}" if turn_id in self._looked_at else None
        self._looked_at.add(turn_id)
        return {"turnId": turn_id, "status": turn.status, "codexTurnId": codex_id}

    async def cancel(self, request: Request, thread: str, turn_id: str) -> Json | Response:
        if turn_id not in self._looked_at or not (turn := self.turns.get((thread, turn_id))):
            return _error(409, "the turn cannot be cancelled yet")
        await turn.interrupt()
        return {"turnId": turn_id, "status": turn.status}

    async def events(self, request: Request, thread: str, turn_id: str) -> Response:
        """It repeats the event that the client saw last."""
        if not (turn := self.turns.get((thread, turn_id))):
            return _error(404, "turn not found")
        seen = int(request.headers.get("last-event-id", 0))
        header = {"schemaVersion": 1, "sessionId": thread, "turnId": turn_id}

        async def events() -> AsyncIterator[Json]:
            async for index, (kind, payload) in turn.follow(max(seen - 1, 0)):
                yield {**header, "eventId": index + 1, "type": kind, "payload": payload}

        return self.event_stream(request, events())


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message}}, status)
