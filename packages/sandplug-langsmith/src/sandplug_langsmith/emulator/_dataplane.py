"""Commands and files in a sandbox."""

from __future__ import annotations

import asyncio
import base64
import collections
import json
import re
import shlex
import weakref
from collections.abc import AsyncIterator

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from sandplug.testing.emulation import Machine, MachineProcess
from sandplug.testing.emulation.building import BuildFailed, build

from ._boxes import Boxes
from ._replies import Refusal, View
from ._workspace import Workspace

_HEARTBEAT_SECONDS = 15
_CHUNK_BYTES = 32 * 1024
_MOST_INPUT_BYTES = 6 * 2**20
_BUILD = re.compile(r"\A(.*)\n(?s:.*)\nbuildctl (.*) \| docker load\n")


class Dataplane:
    """`history` holds what the service would keep: each command's text, and its process."""

    def __init__(self, emulator: Workspace, boxes: Boxes) -> None:
        self.history: collections.deque[tuple[str, MachineProcess]] = collections.deque(maxlen=50)
        self._emulator = emulator
        self._boxes = boxes
        self._readers: weakref.WeakKeyDictionary[MachineProcess, int] = weakref.WeakKeyDictionary()
        self._patience: weakref.WeakKeyDictionary[MachineProcess, int] = weakref.WeakKeyDictionary()

    async def start(self, request: Request) -> Response:
        """A repeated `command_id` runs the command again: the harsher of two readings."""
        machine, body = await self._boxes.awake(request), await request.json()
        command, config = body["command"], body.get("run_config", {})
        if found := _BUILD.match(command):
            command = await asyncio.to_thread(self._build, machine, *found.groups())
        try:
            process = await asyncio.to_thread(
                machine.start,
                body["command_id"],
                [body.get("shell", "/bin/bash"), "-c", command],
                env=config.get("env_vars"),
                user=config.get("user") or machine.data["image"].user,
                timeout=body.get("timeout_seconds", 60),
            )
        except OSError as error:
            raise Refusal(400, "CommandError", f"It cannot start: {error.strerror}") from None
        self.history.append((body["command"], process))
        if not body.get("stdin_open"):
            process.close_stdin()
        self._patience[process] = body.get("idle_timeout_seconds", 300)
        return StreamingResponse(self._attended(process, body), media_type="text/event-stream")

    async def query_history(self, request: Request) -> View:
        await self._boxes.machine(request, "ready", "stopped")
        return {"items": [{"command": command} for command, _ in self.history], "next_cursor": None}

    async def write(self, request: Request) -> View:
        """A repeated write arrives twice."""
        machine, data = await self._boxes.awake(request), await request.body()
        process = _find(machine, request.query_params["command_id"])
        if len(data) > _MOST_INPUT_BYTES:
            raise Refusal(413, "InvalidRequest", "A write has at most 6 MiB")
        if process.exit_code is not None:
            raise Refusal(409, "StdinUnavailable", "The command has exited")
        await asyncio.to_thread(process.write, data)
        if request.query_params.get("close") == "true":
            await asyncio.to_thread(process.close_stdin)
        return {}

    async def resume(self, request: Request) -> Response:
        events = self._attended(await self._process(request), await request.json())
        return StreamingResponse(events, media_type="text/event-stream")

    async def kill(self, request: Request) -> View:
        (await self._process(request)).kill()
        return {}

    async def upload(self, request: Request) -> View:
        """It makes no parent folders."""
        machine, path = await self._boxes.awake(request), request.query_params["path"]
        async with request.form() as form:
            file = form["file"]
            assert isinstance(file, UploadFile)
            data = await file.read()
        done = await asyncio.to_thread(machine.sandbox.run, ["tee", "--", path], stdin=data)
        if done.exit_code:
            raise Refusal(400, "WriteError", done.stderr.decode(errors="replace"))
        return {}

    async def download(self, request: Request) -> Response:
        machine, path = await self._boxes.awake(request), request.query_params["path"]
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
        return _find(await self._boxes.awake(request), (await request.json())["command_id"])

    def _build(self, machine: Machine, preparation: str, arguments: str) -> str:
        """Machines have no BuildKit. Build its image here, and give a command that reports."""
        pairs = re.split(r",(?=name=)|\0", "\0".join(shlex.split(arguments)))
        given = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
        sandbox, folder = machine.sandbox, given["context"]
        sandbox.run(preparation, check=True)
        dockerfile = sandbox.read_bytes(f"{given['dockerfile']}/{given['filename']}").decode()
        context = sandbox.run(["tar", "-c", "-C", folder, "."], check=True).stdout
        try:
            image = build(self._emulator.machines, dockerfile, context)
        except BuildFailed as log:
            return f"printf %s {shlex.quote(str(log))} >&2; exit 1"
        machine.data.setdefault("images", {})[given["name"]] = image
        return "true"

    async def _attended(self, process: MachineProcess, body: View) -> AsyncIterator[str]:
        """Its events. A command that then has no client for too long is killed."""
        turn = self._readers[process] = self._readers.get(process, 0) + 1

        def give_up() -> None:
            if self._readers[process] == turn:
                process.kill()

        try:
            async for event in self._events(process, body):
                yield event
        finally:
            if process.exit_code is None and self._patience[process] > 0:
                asyncio.get_running_loop().call_later(self._patience[process], give_up)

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


def _find(machine: Machine, command_id: str) -> MachineProcess:
    if not (process := machine.processes.get(command_id)):
        raise Refusal(404, "CommandNotFound", "Not found")
    return process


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
