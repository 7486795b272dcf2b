"""The routes, and the checks in front of them."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from sandplug import SandboxGoneError

from ._account import Account
from ._devboxes import Devboxes
from ._executions import Executions
from ._settings import Settings


class RunloopEmulator(Settings):
    """Sizes, images and network policies are checked and recorded, but change nothing."""

    hidden_variables = ("RUNLOOP_*",)

    def __init__(self) -> None:
        super().__init__()
        self.account = Account(self)
        self.devboxes = Devboxes(self, self.account)
        self.executions = Executions(self, self.devboxes)
        self._key = f"ak_{secrets.token_hex(12)}"

    def variables(self) -> Mapping[str, str]:
        return {
            "SANDPLUG_SANDBOX": "runloop",
            "RUNLOOP_BASE_URL": self.url,
            "RUNLOOP_API_KEY": self._key,
            "SANDPLUG_RUNLOOP_TUNNEL_URL": self.url + "/tunnel/{key}/{port}",
        }

    def application(self) -> ASGIApp:
        account, devboxes, executions = self.account, self.devboxes, self.executions
        execution = "/devboxes/{id}/executions/{execution}"
        api = {
            "GET /blueprints": account.list_blueprints,
            "POST /blueprints": account.create_blueprint,
            "GET /blueprints/{id}": account.get_blueprint,
            "GET /blueprints/{id}/logs": account.blueprint_logs,
            "POST /blueprints/{id}/delete": account.delete_blueprint,
            "POST /objects": account.create_object,
            "POST /objects/{id}/complete": account.complete_object,
            "POST /objects/{id}/delete": account.delete_object,
            "GET /network-policies/{id}": account.get_policy,
            "POST /network-policies/{id}/delete": account.delete_policy,
            "GET /network-policies": account.list_policies,
            "POST /network-policies": account.create_policy,
            "GET /devboxes/disk_snapshots": account.list_snapshots,
            "GET /devboxes/disk_snapshots/{id}/status": account.snapshot_status,
            "POST /devboxes/disk_snapshots/{id}/delete": account.delete_snapshot,
            "POST /devboxes/{id}/snapshot_disk_async": devboxes.snapshot,
            "GET /devboxes": devboxes.list,
            "POST /devboxes": devboxes.create,
            "GET /devboxes/{id}": devboxes.retrieve,
            "POST /devboxes/{id}/shutdown": devboxes.shutdown,
            "POST /devboxes/{id}/suspend": devboxes.suspend,
            "POST /devboxes/{id}/resume": devboxes.resume,
            "POST /devboxes/{id}/enable_tunnel": devboxes.enable_tunnel,
            "POST /devboxes/{id}/execute": executions.execute,
            "POST /devboxes/{id}/execute_async": executions.execute_async,
            f"POST {execution}/send_std_in": executions.send,
            "POST /devboxes/{id}/upload_file": executions.upload,
            "POST /devboxes/{id}/download_file": executions.download,
            f"POST {execution}/wait_for_status": executions.wait,
            f"POST {execution}/kill": executions.kill,
            f"GET {execution}/stream_stdout_updates": executions.stream,
        }
        routes = [
            Route("/v1" + line.split()[1], self._guarded(handler), methods=line.split()[:1])
            for line, handler in api.items()
        ]
        methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
        routes.append(
            Route("/tunnel/{key}/{port:int}{path:path}", devboxes.tunnel, methods=methods)
        )
        routes.append(Route("/storage/{id}", account.store, methods=["PUT"]))
        return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})

    def _guarded(
        self, handler: Callable[[Request], Awaitable[Any]]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def guarded(request: Request) -> Response:
            if request.headers.get("authorization") != f"Bearer {self._key}":
                raise HTTPException(401, "The API key is not valid")
            try:
                answer = await handler(request)
            except SandboxGoneError:
                raise HTTPException(500, "The connection to the devbox was lost") from None
            return answer if isinstance(answer, Response) else JSONResponse(answer)

        return guarded


def _refusal(_: Request, error: Any) -> Response:
    return JSONResponse({"message": error.detail}, error.status_code)
