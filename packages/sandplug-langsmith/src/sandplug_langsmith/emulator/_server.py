"""The routes, and the checks in front of them."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from sandplug import SandboxGoneError

from ._boxes import Boxes
from ._dataplane import Dataplane
from ._replies import Refusal
from ._snapshots import Snapshots
from ._volumes import Volumes
from ._workspace import Workspace


class LangSmithEmulator(Workspace):
    """Sizes, images and the proxy's rules are checked and recorded, but change nothing."""

    hidden_variables = ("LANGSMITH_*", "LANGCHAIN_*")

    def __init__(self) -> None:
        super().__init__()
        self.snapshots = Snapshots(self)
        self.volumes = Volumes(self)
        self.boxes = Boxes(self, self.snapshots, self.volumes)
        self.dataplane = Dataplane(self, self.boxes)
        self._key = f"lsv2_pt_{secrets.token_hex(12)}"

    def variables(self) -> Mapping[str, str]:
        return {
            "SANDPLUG_SANDBOX": "langsmith",
            "LANGSMITH_ENDPOINT": self.url,
            "LANGSMITH_API_KEY": self._key,
            "LANGSMITH_CONFIG_FILE": "/dev/null",  # Keeps the user's login profile out of it.
        }

    def fault_response(self, status: int) -> Response:
        return Refusal(status, "Injected", f"Injected fault {status}").response()

    def application(self) -> ASGIApp:
        boxes, snapshots, dataplane = self.boxes, self.snapshots, self.dataplane
        api, box = "/api/v2/sandboxes", "/api/v2/sandboxes/boxes/{name}"
        routes = [
            Route(path, self._guarded(handler), methods=[method])
            for method, path, handler in (
                ("GET", f"{api}/boxes", boxes.list),
                ("POST", f"{api}/boxes", boxes.create),
                ("GET", box, boxes.retrieve),
                ("PATCH", box, boxes.update),
                ("DELETE", box, boxes.delete),
                ("GET", f"{box}/status", boxes.retrieve),
                ("POST", f"{box}/start", boxes.start),
                ("POST", f"{box}/stop", boxes.stop),
                ("POST", f"{box}/service-url", boxes.service_url),
                ("POST", f"{box}/snapshot", boxes.capture),
                ("POST", api + "/{name}/commands/query", dataplane.query_history),
                ("POST", f"{api}/volumes", self.volumes.create),
                ("GET", api + "/volumes/{name}", self.volumes.retrieve),
                ("GET", f"{api}/snapshots", snapshots.list),
                ("POST", f"{api}/snapshots", snapshots.build),
                ("GET", api + "/snapshots/{reference}", snapshots.retrieve),
                ("DELETE", api + "/snapshots/{reference}", snapshots.delete),
                ("POST", "/dataplane/{name}/execute/stream/start", dataplane.start),
                ("POST", "/dataplane/{name}/execute/stream/resume", dataplane.resume),
                ("POST", "/dataplane/{name}/execute/stream/stdin", dataplane.write),
                ("POST", "/dataplane/{name}/execute/stream/kill", dataplane.kill),
                ("POST", "/dataplane/{name}/upload", dataplane.upload),
                ("GET", "/dataplane/{name}/download", dataplane.download),
            )
        ]
        methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
        routes.append(Route("/service/{name}/{port:int}{path:path}", boxes.serve, methods=methods))
        return Starlette(routes=routes, exception_handlers={Refusal: _refusal})

    def _guarded(
        self, handler: Callable[[Request], Awaitable[Any]]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def guarded(request: Request) -> Response:
            if request.headers.get("x-api-key") != self._key:
                raise Refusal(403, "Forbidden", "The API key is not valid")
            try:
                answer = await handler(request)
            except SandboxGoneError:
                raise Refusal(502, "ConnectionError", "The sandbox did not answer") from None
            return answer if isinstance(answer, Response) else JSONResponse(answer)

        return guarded


def _refusal(_: Request, error: Any) -> Response:
    assert isinstance(error, Refusal)
    return error.response()
