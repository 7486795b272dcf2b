"""Serves the API and the sandboxes' proxy on one port."""

from __future__ import annotations

import fnmatch
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from sandplug import SandboxGoneError
from sandplug.testing.emulation.forwarding import forward

from ._agent import Agent
from ._sandboxes import Sandboxes
from ._service import Refusal, Service
from ._templates import Templates

_AGENT_PORT = "49983"


class E2BEmulator(Service):
    """`Fault.route` is searched for in `METHOD /path?query`."""

    hidden_variables = ("E2B_*",)

    def __init__(self) -> None:
        super().__init__()
        self._key = f"e2b_{secrets.token_hex(20)}"

    def variables(self) -> dict[str, str]:
        return {
            "SANDPLUG_SANDBOX": "e2b",
            "E2B_API_URL": self.url,
            "E2B_SANDBOX_URL": self.url,
            "E2B_DOMAIN": "e2b.invalid",
            "E2B_HTTP_VERSION": "1.1",
            "E2B_API_KEY": self._key,
        }

    def injected_headers(self, sandbox_id: str, host: str) -> dict[str, str]:
        """What E2B's proxy would set on that sandbox's HTTPS requests to the host."""
        machine = self.machines.get(sandbox_id)
        rules = machine.data["body"].get("network", {}).get("rules", {}) if machine else {}
        matching = [name for name in rules if fnmatch.fnmatch(host, name)]
        best = rules.get(host) or rules.get(max(matching, key=len, default=""), ())
        return {name: text for rule in best for name, text in rule["transform"]["headers"].items()}

    def application(self) -> ASGIApp:
        templates, agent = Templates(self), Agent(self)
        api = {**templates.routes(), **Sandboxes(self, templates).routes()}
        routes = Router(
            [
                *(_route(line, handler, self._admit) for line, handler in api.items()),
                *(_route(line, handler, agent.admit) for line, handler in agent.routes().items()),
                _route("PUT /storage/{hash}", templates.receive_files, lambda request: None),
            ]
        )

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope, receive)
            if (port := request.headers.get("e2b-sandbox-port", _AGENT_PORT)) == _AGENT_PORT:
                await routes(scope, receive, send)
                return
            machine = agent.machine(request)
            is_public = machine.data["body"].get("network", {}).get("allowPublicTraffic", True)
            token = request.headers.get("e2b-traffic-access-token")
            if not is_public and token != machine.data["traffic_token"]:
                raise Refusal(403, "Sandbox is secured with traffic access token")
            await (await forward(request, machine, int(port), scope["path"]))(scope, receive, send)

        failures = (Refusal, SandboxGoneError, ClientDisconnect)
        application = Starlette(exception_handlers=dict.fromkeys(failures, _refuse))
        application.router.default = serve
        return application

    def fault_response(self, status: int) -> Response:
        return JSONResponse(Refusal(status, f"Injected fault {status}").body, status)

    def _admit(self, request: Request) -> None:
        if request.headers.get("x-api-key") != self._key:
            raise Refusal(401, "Invalid API key")


def _route(line: str, handler: Callable[..., Awaitable[Any]], admit: Callable[..., Any]) -> Route:
    """`line` is a method, a path and perhaps the status of success, which the SDK insists on."""
    method, path, *status = line.split()

    async def endpoint(request: Request) -> Response:
        admit(request)
        result = await handler(request)
        if result is None:
            return Response(status_code=int(*status or ["204"]))
        if isinstance(result, Response):
            return result
        return JSONResponse(result, int(*status or ["200"]))

    return Route(path, endpoint, methods=[method])


async def _refuse(_: Request, error: Exception) -> Response:
    if not isinstance(error, Refusal):
        error = Refusal(502, "The sandbox was not found")
    return JSONResponse(error.body, error.status)
