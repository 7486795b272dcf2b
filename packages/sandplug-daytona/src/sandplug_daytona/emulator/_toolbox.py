"""The routes inside one sandbox: processes and files."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import posixpath
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.datastructures import UploadFile
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response, StreamingResponse
from starlette.websockets import WebSocket, WebSocketDisconnect

from ._processes import Process
from ._sandboxes import Sandboxes, status_of
from ._wire import Json, Refusal, bearer

T = TypeVar("T")
_DAEMON = "DAYTONA_DAEMON"
_LONGEST_HOLD_MS = 30_000


class Toolbox:
    """Nothing here is idempotent: a request that is sent twice starts two processes."""

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes

    def routes(self) -> dict[str, Callable[..., Any]]:
        return {
            "POST /toolbox/{id}/processes": self._start,
            "GET /toolbox/{id}/processes/{process}": self._get,
            "GET /toolbox/{id}/processes/{process}/wait": self._wait,
            "GET /toolbox/{id}/processes/{process}/logs": self._logs,
            "POST /toolbox/{id}/processes/{process}/stdin": self._write,
            "POST /toolbox/{id}/processes/{process}/signals": self._kill,
            "POST /toolbox/{id}/processes/{process}/resize": self._resize,
            "POST /toolbox/{id}/files/upload": self._upload,
            "GET /toolbox/{id}/files/download": self._download,
        }

    def admit(self, request: HTTPConnection) -> None:
        """The API key is not enough. A sandbox that is deleted looks like one that is paused."""
        machine = self._sandboxes.find(request)
        if bearer(request) != machine.data["tokens"].get("toolbox"):
            raise Refusal(401, "UNAUTHORIZED", "Invalid sandbox token", "DAYTONA_PROXY")
        if status_of(machine) != "running":
            raise Refusal(409, "SANDBOX_NOT_RUNNING", "Sandbox is not running", "DAYTONA_PROXY")

    async def attach(self, socket: WebSocket) -> None:
        """Disconnecting leaves the terminal running."""
        try:
            self.admit(socket)
            process = self._process(socket)
        except Refusal as refusal:
            await socket.send_denial_response(refusal.response)
            return

        async def show() -> None:
            async for frame in process.frames_after(socket.query_params.get("cursor")):
                await socket.send_bytes(frame)
            await socket.close(1011 if process.native.lost else 1000)

        await socket.accept()
        showing = asyncio.create_task(show())
        with contextlib.suppress(WebSocketDisconnect):
            async for data in socket.iter_bytes():
                await asyncio.to_thread(process.native.write, data)
        showing.cancel()
        await asyncio.gather(showing, return_exceptions=True)

    async def _resize(self, request: Request) -> None:
        process, size = self._process(request), await request.json()
        if process.body["kind"] != "pty":
            raise Refusal(400, "UNSUPPORTED_OPERATION", "The process has no terminal", _DAEMON)
        process.native.resize(size["rows"], size["cols"])

    async def _start(self, request: Request) -> Json:
        machine, body = self._sandboxes.find(request), await request.json()
        process_id, size = f"prc_{secrets.token_hex(8)}", body.get("terminal")
        try:
            native = await asyncio.to_thread(
                machine.start,
                process_id,
                body.get("argv") or [body.get("shell", "bash"), "-c", body["shellCommand"]],
                cwd=body.get("cwd"),
                env=body.get("env"),
                timeout=body.get("timeoutMs", 0) / 1000,
                pty=size and (size["rows"], size["cols"]),
                user=body.get("user"),
            )
        except OSError as error:
            raise Refusal(400, "PROCESS_START_FAILED", str(error), _DAEMON) from None
        if body.get("stdin") != "open":
            native.close_stdin()
        known = machine.data.get("processes", {})
        process = Process(process_id, body, native)
        machine.data["processes"] = {k: known[k] for k in known if k in machine.processes}
        machine.data["processes"][process_id] = process
        if "waitMs" not in request.query_params:
            return process.record()
        await process.wait(min(int(request.query_params["waitMs"]), _LONGEST_HOLD_MS) / 1000)
        return {**process.record(), "logs": process.page(None, "text")}

    async def _get(self, request: Request) -> Json:
        await (process := self._process(request)).wait(0)
        return process.record()

    async def _wait(self, request: Request) -> Json:
        hold = min(int(request.query_params.get("timeoutMs", _LONGEST_HOLD_MS)), _LONGEST_HOLD_MS)
        await (process := self._process(request)).wait(hold / 1000)
        return process.ending()

    async def _logs(self, request: Request) -> Json | Response:
        query, process = request.query_params, self._process(request)
        cursor, encoding = query.get("cursor"), query.get("encoding", "text")
        if query.get("follow") == "true":
            events = process.events(cursor, encoding)
            return StreamingResponse(events, media_type="text/event-stream")
        await process.wait(0)
        return process.page(cursor, encoding)

    async def _write(self, request: Request) -> None:
        process, body = self._process(request), await request.json()
        if process.body.get("stdin") != "open":
            raise Refusal(409, "STDIN_UNAVAILABLE", "The process has no stdin", _DAEMON)
        if process.native.exit_code is not None:
            raise Refusal(409, "STDIN_CLOSED", "The process has ended", _DAEMON)
        text = body.get("data", "")
        data = base64.b64decode(text) if body.get("encoding") == "base64" else text.encode()
        await asyncio.to_thread(process.native.write, data)
        if body.get("eof"):
            await asyncio.to_thread(process.native.close_stdin)

    async def _kill(self, request: Request) -> None:
        """Every signal is SIGKILL."""
        process = self._process(request)
        if process.native.exit_code is not None:
            raise Refusal(409, "PROCESS_TERMINAL", "The process has ended", _DAEMON)
        process.killed = True
        process.native.kill()

    async def _upload(self, request: Request) -> Json:
        """That the service makes missing folders is not confirmed, so this does not."""
        sandbox, path = self._sandboxes.find(request).sandbox, request.query_params["path"]
        async with request.form() as form:
            file = form["file"]
            assert isinstance(file, UploadFile)
            data = await file.read()
        await _on_files(sandbox.stat, posixpath.dirname(path))
        await _on_files(sandbox.write, path, data)
        return {"path": path, "bytes": len(data)}

    async def _download(self, request: Request) -> Response:
        sandbox = self._sandboxes.find(request).sandbox
        data = await _on_files(sandbox.read_bytes, request.query_params["path"])
        return Response(data, media_type="application/octet-stream")

    def _process(self, request: HTTPConnection) -> Process:
        known: dict[str, Process] = self._sandboxes.find(request).data.get("processes", {})
        if request.path_params["process"] not in known:
            raise Refusal(404, "PROCESS_NOT_FOUND", "Process not found", _DAEMON)
        return known[request.path_params["process"]]


async def _on_files(operation: Callable[..., T], *arguments: object) -> T:
    try:
        return await asyncio.to_thread(operation, *arguments)
    except FileNotFoundError as error:
        raise Refusal(404, "FILE_NOT_FOUND", str(error), _DAEMON) from None
    except PermissionError as error:
        raise Refusal(403, "FILE_ACCESS_DENIED", str(error), _DAEMON) from None
    except OSError as error:
        raise Refusal(400, "INVALID_FILE_PATH", str(error), _DAEMON) from None
