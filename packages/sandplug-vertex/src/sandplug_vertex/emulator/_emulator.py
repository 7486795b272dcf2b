"""The emulator's front door: credentials, routes and paging."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Mapping

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sandplug.testing.emulation.http import HttpEmulator

from .._account import EMULATOR_TOKEN, EMULATOR_URL
from ._control import ControlPlane
from ._execution import execute
from ._router import Router
from ._state import ENGINES, SANDBOXES, SNAPSHOTS, TEMPLATES, Behaviour, Record
from ._wire import Refusal, Signer, Table, camel_case

_PROJECT_NUMBER = "123456789012"
_LONGEST_TOKEN = 12 * 3600
_PLACE = re.compile(r"/v1beta1/projects/([^/]+)/locations/([^/]+)/(.+)")
_SIGNING = re.compile(r"/v1/projects/-/serviceAccounts/([^/]+):signJwt")
_METHOD = re.compile(r"(.+?)(?:/:(execute|pause|resume)|(?<!/):(snapshot))")


class VertexEmulator(HttpEmulator):
    """Vertex AI's sandbox API, its data plane and the signing of tokens.

    Attributes:
        token: The one OAuth token that it accepts.
        project: The default one. All projects are the same one here.
        page_size: The most that a page holds. As at Google, a page may also be empty.
        behaviour: Delays, limits and failures that a test may change.
    """

    hidden_variables = (
        *("GOOGLE_CLOUD_*", "GOOGLE_API_USE_*", "GOOGLE_API_CERTIFICATE_CONFIG"),
        *("GCLOUD_*", "CLOUDSDK_*", "GCE_METADATA_*"),
    )
    project = "emulated-project"

    def __init__(self) -> None:
        super().__init__()
        self.token = f"emulated-{secrets.token_hex(8)}"
        self.page_size = 100
        self.behaviour = Behaviour()
        self.control = ControlPlane(self.machines, self.behaviour)
        self.signer = Signer()
        self.router = Router(self.control, self.signer, self.faults, self.behaviour)

    def variables(self) -> Mapping[str, str]:
        return {
            "SANDPLUG_SANDBOX": "vertex",
            EMULATOR_URL: self.url,
            EMULATOR_TOKEN: self.token,
            "GOOGLE_CLOUD_PROJECT": self.project,
            # A file that cannot exist ends any search for default credentials at its first step.
            "GOOGLE_APPLICATION_CREDENTIALS": f"{os.devnull}/emulated",
            "NO_GCE_CHECK": "true",
            "GOOGLE_API_USE_CLIENT_CERTIFICATE": "false",
        }

    def application(self) -> Starlette:
        methods = ["GET", "POST", "DELETE"]
        return Starlette(routes=[Route("/{path:path}", self._respond, methods=methods)])

    def fault_response(self, status: int) -> Response:
        return Refusal(status, f"Injected fault {status}").response()

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        router = await asyncio.start_server(self.router.serve, "127.0.0.1", 0)
        self.router.address = f"127.0.0.1:{router.sockets[0].getsockname()[1]}"
        with contextlib.closing(router):
            async with super().serving(listener):
                yield

    async def _respond(self, request: Request) -> Response:
        content = await request.body()

        def answer() -> Response:
            if request.headers.get("authorization") != f"Bearer {self.token}":
                raise Refusal(401, "Request had invalid authentication credentials.")
            return JSONResponse(self._route(request, camel_case(json.loads(content or b"{}"))))

        try:
            return await asyncio.to_thread(answer)
        except Refusal as refusal:
            return refusal.response()

    def _route(self, request: Request, body: Table) -> Table:
        method, path, control = request.method, request.url.path, self.control
        if signing := _SIGNING.fullmatch(path):
            return self._sign(signing[1], json.loads(body["payload"]))
        name = self._canonical(path)
        parent, _, last = name.rpartition("/")
        if method == "POST" and (called := _METHOD.fullmatch(name)):
            return self._call(called[1], called[2] or called[3], body)
        if last in (ENGINES, SANDBOXES, TEMPLATES, SNAPSHOTS):
            if method == "POST":
                return control.create(parent, last, body)
            return self._page(control.listing(parent, last), last, request.query_params)
        if parent.endswith("/operations"):
            return control.operation(name)
        if method == "DELETE":
            return control.delete(control.find(name, parent.rpartition("/")[2]), body)
        return self._view(control.find(name))

    def _canonical(self, path: str) -> str:
        place = _PLACE.fullmatch(path)
        if not place:
            raise Refusal(404, "There is no such method.")
        if place[1] in self.behaviour.forbidden_projects:
            raise Refusal(403, f"Permission denied on resource project {place[1]}.")
        if not re.fullmatch(r"[a-z]+-[a-z]+\d+", place[2]):
            raise Refusal(400, f"Sandboxes are not offered in {place[2]}.")
        return f"projects/{_PROJECT_NUMBER}/locations/{place[2]}/{place[3]}"

    def _call(self, name: str, verb: str, body: Table) -> Table:
        control = self.control
        if verb == "execute":  # One that has ended answers 400 here, and 404 elsewhere.
            record = control.records.get(name) or control.find(name)
            return execute(control, record, body, self.behaviour)
        record = control.find(name, SANDBOXES)
        return (
            control.snapshot(record, body) if verb == "snapshot" else control.change(record, verb)
        )

    def _page(self, records: list[Record], key: str, query: Mapping[str, str]) -> Table:
        size = min(int(query.get("pageSize", 10)), self.page_size)
        pages = [records[start : start + size] for start in range(0, len(records), size)]
        if len(pages) > 1:
            pages.insert(1, [])
        number = int(query.get("pageToken") or 0)
        page: Table = {"nextPageToken": str(number + 1)} if number + 1 < len(pages) else {}
        if number < len(pages) and pages[number]:
            page[key] = [self._view(each) for each in pages[number]]
            if key == TEMPLATES and not self.behaviour.lists_template_names:
                page[key] = [{**view, "displayName": ""} for view in page[key]]
        return page

    def _view(self, record: Record) -> Table:
        if record.collection == SANDBOXES and record.template and record.state == "RUNNING":
            return {**record.view(), "connectionInfo": self.router.connection_info(record)}
        return record.view()

    def _sign(self, email: str, claims: Table) -> Table:
        if not email.endswith(".gserviceaccount.com"):
            raise Refusal(403, "Permission 'iam.serviceAccounts.signJwt' denied.")
        if not 0 < claims.get("exp", 0) - time.time() <= _LONGEST_TOKEN or claims["iss"] != email:
            raise Refusal(400, "A token needs its issuer, and an expiry within 12 hours.")
        return {"keyId": "emulated", "signedJwt": self.signer.sign(claims)}
