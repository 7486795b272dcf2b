"""Commands and files in a devbox."""

from __future__ import annotations

import asyncio
import collections
import json
import uuid
from collections.abc import AsyncIterator

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from sandplug.testing.emulation import MachineProcess

from ._account import View
from ._devboxes import HOME, PROGRAMS, Devboxes
from ._settings import Settings

_MOST_LINES = 1000  # The API documents no ceiling for `last_n`, so assume a low one.
_CHUNK_CHARACTERS = 64 * 1024


class Executions:
    """`log` holds what the service would keep: each command's text, and its process."""

    def __init__(self, emulator: Settings, devboxes: Devboxes) -> None:
        self.log: collections.deque[tuple[str, MachineProcess]] = collections.deque(maxlen=50)
        self._emulator = emulator
        self._devboxes = devboxes

    async def execute(self, request: Request) -> View:
        """Nothing limits how long a command runs, and a repeated `command_id` runs it again."""
        execution_id, process = await self._start(request)
        process.close_stdin()
        await self._hold(process, (await request.json()).get("optimistic_timeout"))
        return self._view(request, execution_id, process)

    async def execute_async(self, request: Request) -> View:
        """An attached input stays open, whatever becomes of the client."""
        execution_id, process = await self._start(request)
        if not (await request.json()).get("attach_stdin"):
            process.close_stdin()
        return self._view(request, execution_id, process)

    async def send(self, request: Request) -> View:
        process, body = await self._process(request), await request.json()
        is_open = process.exit_code is None
        await asyncio.to_thread(process.write, body.get("text", "").encode())
        if body.get("signal") == "EOF":
            await asyncio.to_thread(process.close_stdin)
        return {"execution_id": request.path_params["execution"], "success": is_open}

    async def wait(self, request: Request) -> View:
        process, body = await self._process(request), await request.json()
        if not await self._hold(process, body.get("timeout_seconds")):
            raise HTTPException(408, "The command is still running")
        return self._view(request, request.path_params["execution"], process)

    async def kill(self, request: Request) -> View:
        process, body = await self._process(request), await request.json()
        # Otherwise only the login shell would die, which stops nothing that it has started.
        if body.get("kill_process_group"):
            process.kill()
        return self._view(request, request.path_params["execution"], process)

    async def stream(self, request: Request) -> Response:
        process = await self._process(request)
        return StreamingResponse(_updates(process), media_type="text/event-stream")

    async def upload(self, request: Request) -> View:
        """It makes no parent folders."""
        machine = await self._devboxes.running(request)
        async with request.form() as form:
            path, file = str(form["path"]), form["file"]
            assert isinstance(file, UploadFile)
            data = await file.read()
        argv = ["sh", "-c", 'cat >"$0"', path]
        if (await asyncio.to_thread(machine.sandbox.run, argv, stdin=data)).exit_code:
            raise HTTPException(400, f"{path} cannot be written")
        return {}

    async def download(self, request: Request) -> Response:
        machine, body = await self._devboxes.running(request), await request.json()
        done = await asyncio.to_thread(machine.sandbox.run, ["cat", "--", body["path"]])
        if done.exit_code:
            raise HTTPException(404, f"{body['path']} was not found")
        return Response(done.stdout, media_type="application/octet-stream")

    async def _start(self, request: Request) -> tuple[str, MachineProcess]:
        machine, body = await self._devboxes.running(request), await request.json()
        execution_id = f"exn_{uuid.uuid4().hex}"
        argv = ["bash", "-l", "-c", f"PATH={PROGRAMS}:$PATH; {body['command']}"]
        try:
            process = await asyncio.to_thread(machine.start, execution_id, argv, cwd=HOME)
        except OSError as error:
            raise HTTPException(400, f"The command cannot start: {error.strerror}") from None
        self.log.append((body["command"], process))
        return execution_id, process

    async def _process(self, request: Request) -> MachineProcess:
        machine = await self._devboxes.running(request)
        if not (process := machine.processes.get(request.path_params["execution"])):
            raise HTTPException(404, "The execution was not found")
        return process

    async def _hold(self, process: MachineProcess, seconds: int | None) -> bool:
        if seconds is not None and not (isinstance(seconds, int) and 0 <= seconds <= 25):
            raise HTTPException(400, "A wait is a whole number of seconds up to 25")
        hold = min(25 if seconds is None else seconds, self._emulator.longest_hold)
        return await asyncio.to_thread(process.wait, hold)

    def _view(self, request: Request, execution_id: str, process: MachineProcess) -> View:
        view: View = {"devbox_id": request.path_params["id"], "execution_id": execution_id}
        if process.lost:
            raise HTTPException(500, "The connection to the devbox was lost")
        if not process.drained:
            return {**view, "status": "running"}
        count = min(int(request.query_params.get("last_n", 100)), _MOST_LINES)
        for stream in ("stdout", "stderr"):
            # The flags are documented for size limits, so lines go without a word.
            kept = b"".join(process.output(stream).splitlines(keepends=True)[-count:])
            view[stream] = kept[-self._emulator.output_bytes :].decode(errors="replace")
            view[f"{stream}_truncated"] = len(kept) > self._emulator.output_bytes
        return {**view, "status": "completed", "exit_status": process.exit_code}


async def _updates(process: MachineProcess) -> AsyncIterator[str]:
    count = offset = 0
    while not process.drained or count < len(process.chunks):
        chunks = await asyncio.to_thread(process.chunks_after, count, 1)
        count += len(chunks)
        text = b"".join(c.data for c in chunks if c.stream == "stdout").decode(errors="replace")
        for start in range(0, len(text), _CHUNK_CHARACTERS):
            piece = text[start : start + _CHUNK_CHARACTERS]
            yield f"data: {json.dumps({'output': piece, 'offset': offset})}\n\n"
            offset += len(piece.encode())
