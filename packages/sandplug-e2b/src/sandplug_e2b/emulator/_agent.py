"""The agent inside each sandbox: processes over Connect RPC in JSON, and files."""

from __future__ import annotations

import asyncio
import base64
import errno
import itertools
import json
import struct
from collections.abc import AsyncIterator, Callable
from typing import Any

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from sandplug.testing.emulation import Machine, MachineProcess

from ._service import Json, Refusal, Service

_CHUNK_BYTES = 32 * 1024
_HEADER = struct.Struct(">BI")
_END_OF_STREAM = 2


class Agent:
    """Nothing here is idempotent, and a process runs on when its caller disconnects."""

    def __init__(self, emulator: Service) -> None:
        self._emulator = emulator
        self._pids = itertools.count(1000)

    def routes(self) -> dict[str, Callable[..., Any]]:
        return {
            "GET /health": self._health,
            "POST /process.Process/Start": self._start,
            "POST /process.Process/SendInput": self._send_input,
            "POST /process.Process/CloseStdin": self._close_stdin,
            "POST /process.Process/SendSignal": self._kill,
            "POST /process.Process/Update": self._resize,
            "GET /files": self._download,
            "POST /files": self._upload,
        }

    def machine(self, request: Request) -> Machine:
        """To the proxy, a paused sandbox is the same as one that has gone."""
        machine = self._emulator.machines.get(request.headers.get("e2b-sandbox-id", ""))
        if not (machine and machine.alive) or machine.data["paused"]:
            raise Refusal(502, "The sandbox was not found")
        return machine

    def admit(self, request: Request) -> None:
        if request.headers.get("x-access-token") != self.machine(request).data["token"]:
            raise Refusal(401, "unauthorized access, please provide a valid access token")

    async def _health(self, _: Request) -> None:
        return None

    async def _start(self, request: Request) -> Response:
        body = json.loads((await request.body())[_HEADER.size :])
        frames = self._events(request, self.machine(request), body)
        first = await anext(frames)  # The process starts even if nobody reads on.

        async def whole() -> AsyncIterator[bytes]:
            yield first
            async for frame in frames:
                yield frame

        return StreamingResponse(whole(), media_type="application/connect+json")

    async def _events(self, request: Request, machine: Machine, body: Json) -> AsyncIterator[bytes]:
        config, size, pid = body["process"], body.get("pty", {}).get("size"), next(self._pids)
        basic = request.headers.get("authorization", "").removeprefix("Basic ")
        user = base64.b64decode(basic).decode().partition(":")[0]
        try:
            if user.isdigit():
                raise OSError(f"There is no user {user}")
            process = await asyncio.to_thread(
                machine.start,
                str(pid),
                [config["cmd"], *config.get("args", ())],
                cwd=config.get("cwd") or machine.data.get("home"),
                env=config.get("envs"),
                timeout=int(request.headers.get("connect-timeout-ms", 0)) / 1000,
                pty=size and (size["rows"], size["cols"]),
                user=user or machine.data.get("user"),
            )
        except OSError as error:
            if "no user" in str(error):
                yield _ending("unauthenticated", f"invalid username: '{user}'")
            else:
                yield _ending("invalid_argument", str(error))
            return
        if not (size or body.get("stdin", True)):
            process.close_stdin()
        yield _event(start={"pid": pid})
        seen = 0
        while chunks := await asyncio.to_thread(process.chunks_after, seen):
            seen += len(chunks)
            for chunk in chunks:
                for start in range(0, len(chunk.data), _CHUNK_BYTES):
                    text = base64.b64encode(chunk.data[start : start + _CHUNK_BYTES]).decode()
                    yield _event(data={"pty" if size else chunk.stream: text})
        if process.lost:
            self._emulator.drop_connection(request.scope)
            await asyncio.sleep(0.01)
        elif process.timed_out:
            yield _ending("deadline_exceeded", "context deadline exceeded")
        else:
            yield _event(end={"exitCode": process.exit_code, "exited": True})
            yield _frame(_END_OF_STREAM, {})

    async def _send_input(self, request: Request) -> Json:
        process, (text,) = await self._process(request), (await request.json())["input"].values()
        await asyncio.to_thread(process.write, base64.b64decode(text))
        return {}

    async def _close_stdin(self, request: Request) -> Json:
        await asyncio.to_thread((await self._process(request)).close_stdin)
        return {}

    async def _kill(self, request: Request) -> Json:
        (await self._process(request)).kill()
        return {}

    async def _resize(self, request: Request) -> Json:
        size = (await request.json())["pty"]["size"]
        (await self._process(request)).resize(size["rows"], size["cols"])
        return {}

    async def _download(self, request: Request) -> Response:
        read, path = self.machine(request).sandbox.read_bytes, request.query_params["path"]
        return Response(await _on_files(read, path), media_type="application/octet-stream")

    async def _upload(self, request: Request) -> list[Json]:
        machine, path = self.machine(request), request.query_params["path"]
        async with request.form() as form:
            file = form["file"]
            assert isinstance(file, UploadFile)
            await _on_files(machine.sandbox.write, path, await file.read())
        if owner := machine.data.get("user"):
            await asyncio.to_thread(machine.sandbox.run, ["chown", f"{owner}:", "--", path])
        return [{"name": path.rpartition("/")[2], "path": path, "type": "file"}]

    async def _process(self, request: Request) -> MachineProcess:
        pid = (await request.json())["process"]["pid"]
        process = self.machine(request).processes.get(str(pid))
        if not process or process.exit_code is not None:
            raise Refusal(404, f"process with pid {pid} not found", "not_found")
        return process


async def _on_files(operation: Callable[..., Any], *arguments: object) -> Any:
    try:
        return await asyncio.to_thread(operation, *arguments)
    except OSError as error:
        status = {errno.ENOENT: 404, errno.ENOSPC: 507}.get(error.errno or 0, 400)
        raise Refusal(status, str(error)) from None


def _frame(flags: int, message: Json) -> bytes:
    payload = json.dumps(message).encode()
    return _HEADER.pack(flags, len(payload)) + payload


def _event(**event: Json) -> bytes:
    return _frame(0, {"event": event})


def _ending(code: str, message: str) -> bytes:
    return _frame(_END_OF_STREAM, {"error": {"code": code, "message": message}})
