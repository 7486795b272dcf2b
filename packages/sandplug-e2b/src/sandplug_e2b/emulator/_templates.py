"""Templates and snapshots. No base image is pulled, but the steps of a build really run."""

from __future__ import annotations

import asyncio
import io
import json
import re
import secrets
import shlex
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from sandplug.testing.emulation.building import BuildFailed, Image, build, context_tar

from ._service import Json, Refusal, Service


@dataclass
class Template:
    """Without an `image` it has no finished build, and no sandbox can start from it."""

    name: str
    sizes: Json = field(default_factory=lambda: {"cpuCount": 2, "memoryMB": 512})
    image: Image | None = None
    error: str | None = None
    is_snapshot: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(10))

    def as_snapshot(self) -> Json:
        full_name = f"team/{self.name}:default"
        return {"snapshotID": full_name, "names": [full_name]}


class Templates:
    def __init__(self, emulator: Service) -> None:
        self._emulator = emulator
        self._all = {"base": Template("base", image=Image(user="user"))}
        self._files: dict[str, bytes] = {}

    def routes(self) -> dict[str, Callable[..., Any]]:
        return {
            "POST /v3/templates 202": self._request_build,
            "GET /templates/{name}/files/{hash} 201": self._upload_link,
            "POST /v2/templates/{name}/builds/{build} 202": self._build,
            "GET /templates/{name}/builds/{build}/status": self._status,
            "DELETE /templates/{name:path}": self._delete,
            "GET /snapshots": self._snapshots,
        }

    def find(self, reference: str) -> Template:
        name = reference.removeprefix("team/").removesuffix(":default")
        for template in self._all.values():
            if name in (template.name, template.id):
                return template
        raise Refusal(404, f"template '{reference}' not found")

    def add(self, template: Template) -> Template:
        if not re.fullmatch(r"[a-z0-9_-]{1,128}", template.name):
            raise Refusal(400, f"Invalid name: {template.name}")
        self._all[template.name] = template
        return template

    async def receive_files(self, request: Request) -> None:
        self._files[request.path_params["hash"]] = await request.body()

    async def _request_build(self, request: Request) -> Json:
        body = await request.json()
        template = self.add(Template(body["name"]))
        template.sizes |= {name: body[name] for name in template.sizes if name in body}
        names = {"names": [template.name], "aliases": [template.name], "tags": ["default"]}
        return {"templateID": template.id, "buildID": "build", "public": False, **names}

    async def _upload_link(self, request: Request) -> Json:
        digest = request.path_params["hash"]
        return {"present": digest in self._files, "url": f"{self._emulator.url}/storage/{digest}"}

    async def _build(self, request: Request) -> None:
        template, body = self.find(request.path_params["name"]), await request.json()
        self._emulator.builds += 1
        try:
            if "startCmd" in body:
                raise BuildFailed("The start command has ended")  # As most entrypoints would.
            template.image = await asyncio.to_thread(self._carry_out, body)
        except BuildFailed as error:
            template.error = str(error)

    def _carry_out(self, body: Json) -> Image:
        if "fromTemplate" in body:
            if body["steps"] or not (image := self.find(body["fromTemplate"]).image):
                raise BuildFailed("The emulator adds no steps to a template")
            return image
        lines, files = [f"FROM {body['fromImage']}"], {}
        for step in body["steps"]:
            kind, words = step["type"], step["args"]
            if kind == "COPY":
                lines.append(f"COPY {json.dumps(words[:2])}")
                with tarfile.open(fileobj=io.BytesIO(self._files[step["filesHash"]])) as archive:
                    for member in archive:
                        if member.isfile() and (file := archive.extractfile(member)):
                            files[member.name] = file.read()
            elif kind == "RUN":
                lines.append(f"RUN {json.dumps(['sh', '-c', words[0]])}")
            elif kind == "ENV":
                pairs = zip(words[::2], words[1::2], strict=True)
                lines += [f"ENV {name}={shlex.quote(value)}" for name, value in pairs]
            elif words[0] not in ("/", "/home/user"):  # The SDK's own folders cannot be made here.
                lines.append(f"{kind} {words[0]}")
        return build(self._emulator.machines, "\n".join(lines), context_tar(files))

    async def _status(self, request: Request) -> Json:
        template = self.find(request.path_params["name"])
        status: Json = {"status": "ready" if template.image else "waiting"}
        logs: Json = {"logs": [], "logEntries": []}
        if template.error:
            status |= {"status": "error", "reason": {"message": template.error}}
        return {"templateID": template.id, "buildID": "build", **logs, **status}

    async def _delete(self, request: Request) -> None:
        template = self.find(request.path_params["name"])
        if any(machine.data["template"] is template for machine in self._emulator.living()):
            raise Refusal(400, f"cannot delete template '{template.name}': sandboxes are using it")
        del self._all[template.name]

    async def _snapshots(self, request: Request) -> Response:
        found = [each.as_snapshot() for each in self._all.values() if each.is_snapshot]
        return page(request, found, self._emulator.page_size)


def page(request: Request, items: list[Json], size: int) -> Response:
    start = int(request.query_params.get("nextToken", 0))
    headers = {"X-Next-Token": str(start + size)} if start + size < len(items) else {}
    return JSONResponse(items[start : start + size], headers=headers)
