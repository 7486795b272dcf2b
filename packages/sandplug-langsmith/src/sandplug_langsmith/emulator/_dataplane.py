"""Commands and files in a sandbox."""

from __future__ import annotations

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from sandplug.testing.emulation import MachineProcess

from ._replies import Refusal, View

if TYPE_CHECKING:
    from ._server import LangSmithEmulator

_HEARTBEAT_SECONDS = 15
_CHUNK_BYTES = 32 * 1024


class Dataplane:
    def __init__(self, emulator: LangSmithEmulator) -> None:
        self._emulator = emulator

    async def start(self, request: Request) -> Response:
        """A repeated `command_id` runs the command again: the harsher of two readings."""
        machine, body = await self._emulator.boxes.awake(request), await request.json()
        argv = [body.get("shell", "/bin/bash"), "-c", body["command"]]
        try:
            process = await asyncio.to_thread(
                machine.start, body["command_id"], argv, timeout=body.get("timeout_seconds", 60)
            )
        except OSError as error:
            raise Refusal(400, "CommandError", f"It cannot start: {error.strerror}") from None
        process.close_stdin()
        return StreamingResponse(self._events(process, body), media_type="text/event-stream")

    async def resume(self, request: Request) -> Response:
        events = self._events(await self._process(request), await request.json())
        return StreamingResponse(events, media_type="text/event-stream")

    async def kill(self, request: Request) -> View:
        (await self._process(request)).kill()
        return {}

    async def upload(self, request: Request) -> View:
        """It makes no parent folders."""
        machine, path = await self._emulator.boxes.awake(request), request.query_params["path"]
        async with request.form() as form:
            file = form["file"]
            assert isinstance(file, UploadFile)
            data = await file.read()
        done = await asyncio.to_thread(machine.sandbox.run, ["tee", "--", path], stdin=data)
        if done.exit_code:
            raise Refusal(400, "WriteError", done.stderr.decode(errors="replace"))
        return {}

    async def download(self, request: Request) -> Response:
        machine, path = await self._emulator.boxes.awake(request), request.query_params["path"]
        done = await asyncio.to_thread(machine.sandbox.run, ["cat", "--", path])
        if done.exit_code:
            raise Refusal(404, "FileNotFound", "Not found")
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))):
            return Response(done.stdout)
        start, size = int(wanted[1]), len(done.stdout)
        if start >= size:
            return Response("invalid range", 416, {"Content-Range": f"bytes */{size}"})
        end = min(int(wanted[2]), size - 1)
        place = {"Content-Range": f"bytes {start}-{end}/{size}"}
        return Response(done.stdout[start : end + 1], 206, place)

    async def _process(self, request: Request) -> MachineProcess:
        machine, body = await self._emulator.boxes.awake(request), await request.json()
        if not (process := machine.processes.get(body["command_id"])):
            raise Refusal(404, "CommandNotFound", "Not found")
        return process

    async def _events(self, process: MachineProcess, body: View) -> AsyncIterator[str]:
        yield _event("started", command_id=body["command_id"], pid=1)
        sent = {stream: body.get(f"{stream}_offset", 0) for stream in ("stdout", "stderr")}
        most = sum(sent.values()) + self._emulator.unacknowledged_bytes
        async for stream, offset, data in _output(process):
            if not data:
                yield ": heartbeat\n\n"
            elif data := data[max(sent[stream] - offset, 0) :]:
                if sum(sent.values()) >= most:
                    yield _event("ack_required", **{f"{key}_offset": sent[key] for key in sent})
                    return
                yield _event(stream, offset=sent[stream], data=base64.b64encode(data).decode())
                sent[stream] += len(data)
        if process.timed_out:
            yield _event("error", error_type="CommandTimeout", error="The command timed out")
        elif not process.lost:  # A sandbox that ends just breaks the stream off.
            for stream, offset in sent.items():
                yield _event("stream_end", stream=stream, offset=offset)
            yield _event("exit", exit_code=process.exit_code)


async def _output(process: MachineProcess) -> AsyncIterator[tuple[str, int, bytes]]:
    """Each piece with its stream and offset. An empty one marks a long silence."""
    count, offsets = 0, {"stdout": 0, "stderr": 0}
    while not process.drained or count < len(process.chunks):
        chunks = await asyncio.to_thread(process.chunks_after, count, _HEARTBEAT_SECONDS)
        count += len(chunks)
        if not (chunks or process.drained):
            yield "stdout", 0, b""
        for chunk in chunks:
            for start in range(0, len(chunk.data), _CHUNK_BYTES):
                piece = chunk.data[start : start + _CHUNK_BYTES]
                yield chunk.stream, offsets[chunk.stream] + start, piece
            offsets[chunk.stream] += len(chunk.data)


def _event(name: str, **payload: object) -> str:
    return f"event: {name}\ndata: {json.dumps(payload)}\n\n"
