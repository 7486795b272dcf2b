"""The emulated `/v1/file` and `/v1/skills`."""

from __future__ import annotations

import asyncio
import base64
import errno
import posixpath
import re
from typing import ClassVar

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from sandplug import Sandbox

from ._bash import envelope
from ._server import Server
from ._state import Json

_DEFAULT_CATALOG = ".agents/skills"
_ERROR_TYPES = {
    errno.ENOENT: "not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "invalid_target",
    errno.EROFS: "read_only_filesystem",
    errno.ENOSPC: "no_space_left",
}


class FileServer(Server):
    routes: ClassVar = {
        "POST /v1/file/read": "read",
        "POST /v1/file/write": "write",
        "POST /v1/file/upload": "upload",
        "GET /v1/file/download": "download",
        "GET /v1/skills": "skills",
    }

    @property
    def _sandbox(self) -> Sandbox:
        return self.session.machine.sandbox

    async def read(self, request: Request) -> Json:
        body = await request.json()
        try:
            lines = (await self._sandbox.aread_bytes(body["file"])).decode().splitlines(True)
        except (OSError, UnicodeDecodeError) as error:
            return _failure(error)
        content = "".join(lines[body.get("start_line") : body.get("end_line")])
        return envelope({"content": content, "file": body["file"]})

    async def write(self, request: Request) -> Json:
        body = await request.json()
        path, text = body["file"], body["content"]
        data = base64.b64decode(text) if body.get("encoding") == "base64" else text.encode()
        done = {"file": path, "bytes_written": len(data)}
        return await self._store(path, data, done, append=bool(body.get("append")))

    async def upload(self, request: Request) -> Json:
        async with request.form() as form:
            path, file = str(form["path"]), form["file"]
            if not isinstance(file, UploadFile):
                raise KeyError("file")
            data = await file.read()
        done = {"file_path": path, "file_size": len(data), "success": True}
        return await self._store(path, data, done)

    async def download(self, request: Request) -> Response:
        try:
            data = await self._sandbox.aread_bytes(request.query_params["path"])
        except OSError as error:
            return JSONResponse({"detail": str(error)}, 404)
        return Response(data, media_type="application/octet-stream")

    async def skills(self, request: Request) -> Json | Response:
        if not self.cloud.quirks.skills_route:
            return JSONResponse({"detail": "Method Not Allowed"}, 405)
        folders = request.query_params.getlist("path")
        found: list[Json] = []
        for folder in folders or [_DEFAULT_CATALOG]:
            try:
                found += await asyncio.to_thread(self._catalog, folder)
            except OSError as error:
                if folders:
                    return _failure(error)
        return envelope({"skills": found})

    def _catalog(self, folder: str) -> list[Json]:
        """It reads only plain one-line fields, and gives `None` for those that it cannot."""
        skills = []
        for file in self._sandbox.glob("**/SKILL.md", folder):
            text = self._sandbox.read_bytes(file.path).decode("utf-8-sig", "replace")
            front = re.match(r"---\s*\n(.*?\n)---", text, re.S)
            lines = re.findall(r"^(\w+): +['\"]?(\w.*?)['\"]?\r?$", front[1] if front else "", re.M)
            fields = dict(lines)
            skills.append({name: fields.get(name) for name in ("name", "description")})
            skills[-1]["path"] = file.path
        return skills

    async def _store(self, path: str, data: bytes, done: Json, *, append: bool = False) -> Json:
        """It makes no folders."""
        try:
            await self._sandbox.astat(posixpath.dirname(path))
            before = await self._sandbox.aread_bytes(path) if append else b""
            await self._sandbox.awrite(path, before + data)
        except OSError as error:
            return _failure(error)
        return envelope(done)


def _failure(error: Exception) -> Json:
    number = getattr(error, "errno", None)
    kind = _ERROR_TYPES.get(number, "io_error") if number else "decode_error"
    details = {"error_type": kind, "errno": number, "errno_name": errno.errorcode.get(number or 0)}
    return envelope({**details, "retryable": False}, str(error), success=False)
