"""Serves the API and the sandboxes' toolboxes on one port."""

from __future__ import annotations

import fnmatch
import secrets
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import WebSocketRoute

from sandplug import SandboxGoneError

from ._images import Images
from ._sandboxes import Sandboxes
from ._service import Service
from ._stores import Stores
from ._toolbox import Toolbox
from ._wire import Refusal, bearer, route


class DaytonaEmulator(Service):
    """`Fault.route` is searched for in `METHOD /path?query`."""

    serves_websockets = True
    hidden_variables = ("DAYTONA_*",)

    def __init__(self) -> None:
        super().__init__()
        self._key = f"dtn_{secrets.token_hex(8)}"

    def variables(self) -> dict[str, str]:
        return {
            "SANDPLUG_SANDBOX": "daytona",
            "DAYTONA_V2_API_URL": self.url,
            "DAYTONA_V0_API_URL": f"{self.url}/v0",  # Not served, but it must not reach the cloud.
            "DAYTONA_API_KEY": self._key,
        }

    def application(self) -> Starlette:
        images, stores = Images(self), Stores(self)
        sandboxes = Sandboxes(self, images, stores)
        toolbox = Toolbox(sandboxes)
        api = {**images.routes(), **stores.routes(), **sandboxes.routes()}
        return Starlette(
            routes=[
                *(route(line, handler, self._admit) for line, handler in api.items()),
                *(
                    route(line, handler, toolbox.admit)
                    for line, handler in toolbox.routes().items()
                ),
                route("PUT /storage/{id}", images.receive_context, lambda request: None),
                WebSocketRoute("/toolbox/{id}/processes/{process}/attach", toolbox.attach),
            ],
            exception_handlers=dict.fromkeys(
                (Refusal, SandboxGoneError, ClientDisconnect), _refuse
            ),
        )

    def substituted(self, sandbox_id: str, host: str, header: str) -> str:
        """What Daytona's proxy would make of a header in that sandbox's HTTPS request to `host`."""
        machine = self.machines.get(sandbox_id)
        for stand_in, name in machine.data["stand_ins"].items() if machine else ():
            secret = self.secrets.get(name, {})
            if any(fnmatch.fnmatch(host, each) for each in secret.get("allowed_domains", ())):
                header = header.replace(stand_in, secret["value"])
        return header

    def fault_response(self, status: int) -> Response:
        return Refusal(status, HTTPStatus(status).name, f"Injected fault {status}").response

    def _admit(self, request: Request) -> None:
        if bearer(request) != self._key:
            raise Refusal(401, "UNAUTHORIZED", "Invalid API key")


async def _refuse(_: Request, error: Exception) -> Response:
    if not isinstance(error, Refusal):
        error = Refusal(404, "NOT_FOUND", "Sandbox not found", "DAYTONA_PROXY")
    return error.response
