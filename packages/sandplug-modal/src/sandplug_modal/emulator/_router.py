"""The command router: processes, files and snapshots. Methods are named for their RPCs."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import Any

from grpclib import GRPCError, Status

from sandplug import SandboxGoneError
from sandplug.testing.emulation import Machine, MachineProcess

from ._control import ControlPlane, variables_of
from ._service import Fields

_ARGUMENT_BYTES = 128 * 1024
_MESSAGE_BYTES = 4 * 2**20  # gRPC's usual cap.
_CHUNK_BYTES = 256 * 1024
_FILE_TOOL = "/__modal/.bin/modal-sandbox-fs-tools"
_FILE_TOOL_SCRIPT = """
fail() { printf '{"error_kind": "%s", "message": "%s"}' "$1" "$1" >&2; exit 1; }
[ ! -d "$2" ] || fail IsDirectory
if [ "$1" = ReadFile ]; then
  [ -e "$2" ] || fail NotFound
  cat "$2" 2>/dev/null || fail PermissionDenied
elif [ "$1" = WriteFile ]; then
  mkdir -p "${2%/*}/" 2>/dev/null || fail NotDirectory
  true 2>/dev/null >"$2" || fail PermissionDenied
  cat 2>/dev/null >"$2" || fail Io
else
  fail NotEmulated
fi
"""


@dataclass
class _Input:
    written: int = 0
    closed: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Router:
    """As on Modal, there is no way to kill a process, and stdin is open until it is closed."""

    def __init__(self, control: ControlPlane) -> None:
        self._control = control
        self._starts: dict[str, asyncio.Task[None]] = {}
        self._inputs: dict[str, _Input] = {}

    def check_access(self, metadata: Any, request: Any) -> None:
        machine = self._machine(getattr(request, "start", request))
        if metadata.get("authorization") != f"Bearer {machine.data['jwt']}":
            raise GRPCError(Status.UNAUTHENTICATED, "Invalid token")

    async def SandboxWaitUntilReady(self, request: Any) -> None:
        await asyncio.sleep(self._machine(request).data["ready"] - time.time())

    async def TaskExecStart(self, request: Any) -> None:
        """A resent request has the same `exec_id`, and starts nothing."""
        machine = self._machine(request)
        if time.time() < machine.data["ready"]:
            raise GRPCError(Status.NOT_FOUND, "Task not found")
        if sum(len(word.encode()) for word in request.command_args) > _ARGUMENT_BYTES:
            raise GRPCError(Status.INVALID_ARGUMENT, "Argument list too long")
        if request.exec_id not in self._starts:
            self._starts[request.exec_id] = asyncio.create_task(_start(machine, request))
        await asyncio.shield(self._starts[request.exec_id])

    async def TaskExecStdioRead(self, request: Any) -> AsyncIterator[Fields]:
        process, skip, seen = self._process(request), request.offset, 0
        stream = "stderr" if request.file_descriptor else "stdout"
        while chunks := await asyncio.to_thread(process.chunks_after, seen):
            seen += len(chunks)
            data = b"".join(chunk.data for chunk in chunks if chunk.stream == stream)
            for start in range(skip, len(data), _CHUNK_BYTES):
                yield {"data": data[start : start + _CHUNK_BYTES]}
            skip = max(skip - len(data), 0)
        if process.lost:
            raise SandboxGoneError

    async def TaskExecStdinWrite(self, request: Any) -> None:
        await asyncio.shield(self._write(request, request.offset, request.data, eof=request.eof))

    async def TaskExecStdinWriteStream(self, first: Any, rest: AsyncIterator[Any]) -> None:
        offset = first.start.offset
        async for message in rest:
            eof = message.HasField("end")
            await asyncio.shield(self._write(first.start, offset, message.data, eof=eof))
            offset += len(message.data)

    async def TaskExecStdinStatus(self, request: Any) -> Fields:
        self._process(request)
        stdin = self._inputs.setdefault(request.exec_id, _Input())
        async with stdin.lock:
            return {"num_bytes_written": stdin.written, "closed": stdin.closed}

    async def TaskExecWait(self, request: Any) -> Fields:
        await asyncio.to_thread(self._process(request).wait, drained=False)
        return await self.TaskExecPoll(request)

    async def TaskExecPoll(self, request: Any) -> Fields:
        process = self._process(request)
        return {"signal": 9} if process.timed_out else {"code": process.exit_code}

    async def TaskSnapshotFilesystem(self, request: Any) -> Fields:
        machine = self._machine(request)
        snapshot = await asyncio.to_thread(self._control.emulator.machines.snapshot, machine)
        return {
            "image_id": self._control.images.add(replace(machine.data["image"], snapshot=snapshot))
        }

    async def _write(self, request: Any, offset: int, data: bytes, *, eof: bool) -> None:
        process = self._process(request)
        stdin = self._inputs.setdefault(request.exec_id, _Input())
        if len(data) > _MESSAGE_BYTES:
            raise GRPCError(Status.RESOURCE_EXHAUSTED, "Message too large")
        async with stdin.lock:
            if offset > stdin.written:
                raise GRPCError(Status.OUT_OF_RANGE, "Offset is past the end of stdin")
            if data := data[stdin.written - offset :]:
                if stdin.closed or process.exit_code is not None:
                    raise GRPCError(Status.FAILED_PRECONDITION, "Stdin is closed")
                await asyncio.to_thread(process.write, data)
                stdin.written += len(data)
            if eof:
                process.close_stdin()
                stdin.closed = True

    def _machine(self, request: Any) -> Machine:
        machine = self._control.find(request.task_id.removeprefix("ta-"))
        if not machine.alive:
            raise SandboxGoneError
        return machine

    def _process(self, request: Any) -> MachineProcess:
        process = self._machine(request).processes.get(request.exec_id)
        if not process:
            raise GRPCError(Status.NOT_FOUND, "Exec not found")
        return process


async def _start(machine: Machine, request: Any) -> None:
    argv = list(request.command_args)
    if argv[0] == _FILE_TOOL:
        ((action, details),) = json.loads(argv[1]).items()
        argv = ["/bin/sh", "-c", _FILE_TOOL_SCRIPT, "sh", action, details.get("path", "")]
    try:
        await asyncio.to_thread(
            machine.start,
            request.exec_id,
            argv,
            cwd=request.workdir,
            env=variables_of(request),
            timeout=request.timeout_secs,
        )
    except OSError as error:
        raise GRPCError(Status.INVALID_ARGUMENT, str(error)) from None
