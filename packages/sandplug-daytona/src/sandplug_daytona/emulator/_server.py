"""Serves the API and the sandboxes' toolboxes on one port."""

from __future__ import annotations

import secrets
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from sandplug import SandboxGoneError
from sandplug.testing.emulation.http import HttpEmulator

from ._images import Images
from ._sandboxes import Sandboxes
from ._toolbox import Toolbox
from ._wire import Refusal, bearer, route


class DaytonaEmulator(HttpEmulator):
    """Attributes:
    page_size: Items in one page of a listing.
    lag_seconds: How long a creation or a deletion takes to show in listings.
    boot_seconds: How long a new sandbox takes to start. Creation does not wait for it.
    boot_error: If set, new sandboxes fail to start with this reason.
    quota: How many sandboxes may exist at once.
    """

    hidden_variables = ("DAYTONA_*",)

    def __init__(self) -> None:
        super().__init__()
        self.page_size = 100
        self.lag_seconds = 0.5
        self.boot_seconds = 0.0
        self.boot_error: str | None = None
        self.quota = 100
        self._key = f"dtn_{secrets.token_hex(8)}"

    def variables(self) -> dict[str, str]:
        return {
            "SANDPLUG_SANDBOX": "daytona",
            "DAYTONA_V2_API_URL": self.url,
            "DAYTONA_V0_API_URL": f"{self.url}/v0",  # Not served, but it must not reach the cloud.
            "DAYTONA_API_KEY": self._key,
        }

    def application(self) -> Starlette:
        images = Images(self)
        sandboxes = Sandboxes(self, images)
        toolbox = Toolbox(sandboxes)
        api = {**images.routes(), **sandboxes.routes()}
        return Starlette(
            routes=[
                *(route(line, handler, self._admit) for line, handler in api.items()),
                *(
                    route(line, handler, toolbox.admit)
                    for line, handler in toolbox.routes().items()
                ),
            ],
            exception_handlers=dict.fromkeys(
                (Refusal, SandboxGoneError, ClientDisconnect), _refuse
            ),
        )

    def fault_response(self, status: int) -> Response:
        return Refusal(status, HTTPStatus(status).name, f"Injected fault {status}").response

    def _admit(self, request: Request) -> None:
        if bearer(request) != self._key:
            raise Refusal(401, "UNAUTHORIZED", "Invalid API key")


async def _refuse(_: Request, error: Exception) -> Response:
    if not isinstance(error, Refusal):
        error = Refusal(404, "NOT_FOUND", "Sandbox not found", "DAYTONA_PROXY")
    return error.response
