"""AgentKit on loopback: the control plane, the gateway, and the servers inside each sandbox."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import secrets
import time
from collections.abc import Mapping

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from sandplug import SandboxGoneError
from sandplug.testing.emulation.http import HttpEmulator

from ._a2a import A2AServer
from ._bash import BashServer
from ._control import Actions
from ._files import FileServer
from ._signatures import Refusal, verified_region
from ._state import Cloud, Json, Quirks, Session, Submission
from ._worker import WorkerServer

__all__ = ["AgentKitEmulator"]

_SERVERS = (BashServer, FileServer, WorkerServer, A2AServer)


class AgentKitEmulator(HttpEmulator):
    """It has three Tools: `t-code` (CodeEnv, the default), `t-skill` and `t-aio` (All-in-one).

    Attributes:
        accounts: Each access key's secret and session token.
        page_size: The most items on a page of a listing.
    """

    hidden_variables = (
        "AGENTKIT_*",
        "VOLCENGINE_*",
        "VOLC_*",
        "BYTEPLUS_*",
        "CLOUD_PROVIDER",
        "REGION",
    )

    def __init__(self) -> None:
        super().__init__()
        self._key = f"AKLT{secrets.token_hex(8)}"
        self.accounts = {self._key: (secrets.token_hex(16), "")}
        self.page_size = 100
        self._cloud = Cloud(self.machines)
        self._snapshots: dict[str, Json] = {}

    @property
    def quirks(self) -> Quirks:
        """Switches for what differs between images, or is not documented."""
        return self._cloud.quirks

    @property
    def submissions(self) -> list[Submission]:
        """The tasks that agents have started, in order."""
        return self._cloud.submissions

    def endpoint(self, session_id: str) -> str:
        """A Session's URL, for the `endpoint` option."""
        session = self._cloud.sessions[session_id]
        described = self._actions(session.region).get_session(
            {"ToolId": session.tool_id, "SessionId": session_id}
        )
        return str(described["Endpoint"])

    def expire(self, session_id: str) -> None:
        """End a Session as its ttl does. With `EnableSnapshot`, AgentKit saves it first."""
        session = self._cloud.sessions[session_id]
        if self.quirks.snapshots:
            named = {"ToolId": session.tool_id, "SessionId": session_id}
            saved = self._actions(session.region).create_session_snapshot(named)
            self._snapshots[saved["SnapshotId"]] |= {"Status": "Ready", "Reason": "Expired"}
        session.machine.end()

    def variables(self) -> Mapping[str, str]:
        return {
            "SANDPLUG_SANDBOX": "agentkit",
            "AGENTKIT_TOOL_ID": "t-code",
            "AGENTKIT_TOOL_HOST": self.url.removeprefix("http://"),
            "AGENTKIT_TOOL_SCHEME": "http",
            "VOLCENGINE_AGENTKIT_HOST": self.url.removeprefix("http://"),
            "VOLCENGINE_AGENTKIT_SCHEME": "http",
            "BYTEPLUS_AGENTKIT_HOST": self.url.removeprefix("http://"),
            "BYTEPLUS_AGENTKIT_SCHEME": "http",
            "VOLCENGINE_ACCESS_KEY": self._key,
            "VOLCENGINE_SECRET_KEY": self.accounts[self._key][0],
            "SANDPLUG_AGENTKIT_ROLE_FILE": os.devnull,
        }

    def fault_response(self, status: int) -> Response:
        code = {400: "InvalidParameter", 429: "FlowLimitExceeded"}.get(status, "InternalError")
        return _failure(Refusal(status, code if status != 404 else "NotFound", "Injected fault"))

    def application(self) -> ASGIApp:
        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            scope["drop"] = functools.partial(self.drop_connection, scope)
            request = Request(scope, receive)
            handle = self._control if "Action" in request.query_params else self._gateway
            try:
                response = await handle(request)
            except SandboxGoneError:
                response = _unavailable()
            except ClientDisconnect:
                response = Response(status_code=400)
            await response(scope, receive, send)

        return serve

    def _actions(self, region: str) -> Actions:
        return Actions(self._cloud, self._snapshots, self.url, region, self.page_size)

    async def _control(self, request: Request) -> Response:
        body, query = await request.body(), request.query_params
        try:
            actions = self._actions(verified_region(request, body, self.accounts))
            if (request.method, query.get("Version")) != ("POST", "2025-10-30"):
                raise Refusal(404, "InvalidActionOrVersion", "There is no such version.")
            result = await asyncio.to_thread(actions, query["Action"], json.loads(body))
        except Refusal as refusal:
            refusal.status = self.quirks.error_status or refusal.status
            return _failure(refusal)
        return JSONResponse({"ResponseMetadata": _metadata(), "Result": result})

    async def _gateway(self, request: Request) -> Response:
        """Its refusals quote the URL, secret and all, as the error pages of many proxies do."""
        instance = request.query_params.get("faasInstanceName")
        sessions = list(self._cloud.sessions.values())
        session = next((each for each in sessions if each.instance == instance), None)
        if not session or not session.machine.alive:
            return PlainTextResponse(f"No instance serves {request.url}", 404)
        if request.query_params.get("Authorization") != session.token:
            return PlainTextResponse(f"Access to {request.url} is denied", 401)
        if session.status != "Ready" or time.time() < session.serving_at:
            return _unavailable()
        if self.quirks.api_key not in (None, request.headers.get("x-api-key")):
            return JSONResponse({"detail": "Invalid API key"}, 401)
        machine = session.machine
        response = await self._route(session, request)
        return response if machine.alive else _unavailable()

    async def _route(self, session: Session, request: Request) -> Response:
        path = request.url.path.removeprefix("/internal")
        for kind in _SERVERS:
            if kind not in session.servers:
                session.servers[kind] = kind(self._cloud, session)
            response: Response | None = await session.servers[kind].answer(request, path)
            if response:
                return response
        return JSONResponse({"detail": "Not Found"}, 404)


def _metadata() -> Json:
    return {"RequestId": secrets.token_hex(8), "Service": "agentkit", "Version": "2025-10-30"}


def _failure(refusal: Refusal) -> Response:
    error = {"Code": refusal.code, "Message": str(refusal)}
    return JSONResponse({"ResponseMetadata": {**_metadata(), "Error": error}}, refusal.status)


def _unavailable() -> Response:
    return PlainTextResponse("Bad Gateway", 502)
