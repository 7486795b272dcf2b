"""The emulated `/v1/bash`."""

from __future__ import annotations

import asyncio
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import ClassVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from sandplug.testing.emulation import MachineProcess

from ._server import Server
from ._state import Cloud, Json, Session

_MOST_SHELLS = 10
_DEFAULT_OUTPUT = 50_000


@dataclass
class Command:
    id: str
    text: str
    process: MachineProcess
    killed: bool = False
    end_reported: bool = False

    def describe(self) -> Json:
        """It counts as running for as long as a child holds its output open."""
        process, status = self.process, "running"
        if process.drained:
            status = "timed_out" if process.timed_out else "killed" if self.killed else "completed"
        code = process.exit_code if status == "completed" else None
        return {"command_id": self.id, "command": self.text, "status": status, "exit_code": code}

    def kill(self) -> None:
        self.killed = self.killed or self.process.exit_code is None
        self.process.kill()


@dataclass
class Shell:
    folder: str
    command: Command | None = field(default=None, repr=False)

    @property
    def busy(self) -> bool:
        return bool(self.command and not self.command.process.drained)


def envelope(data: Json | None, message: str = "OK", *, success: bool = True) -> Json:
    return {"success": success, "message": message, "data": data, "hint": None}


class BashServer(Server):
    routes: ClassVar = {
        "POST /v1/bash/sessions/create": "create",
        "POST /v1/bash/exec": "execute",
        "POST /v1/bash/output": "output",
        "POST /v1/bash/write": "write",
        "POST /v1/bash/kill": "kill",
        "POST /v1/bash/sessions/([^/]+)/close": "close",
    }

    def __init__(self, cloud: Cloud, session: Session) -> None:
        super().__init__(cloud, session)
        self.shells: dict[str, Shell] = {}

    @property
    def installed(self) -> bool:
        return self.cloud.quirks.bash

    async def create(self, request: Request) -> Json | Response:
        body = await request.json()
        if sum(shell.busy for shell in self.shells.values()) >= self.cloud.quirks.most_shells:
            refusal = "Cannot create shell session: session limit reached"
            return JSONResponse(envelope(None, refusal, success=False), 400)
        name, now = self._open(body), datetime.now(UTC).isoformat()
        described = {"session_id": name, "status": "ready", "working_dir": self.shells[name].folder}
        return envelope({**described, "created_at": now, "last_used_at": now})

    async def execute(self, request: Request) -> Json | Response:
        body = await request.json()
        text, name = body["command"], body.get("session_id") or self._open(body)
        if not (shell := self.shells.get(name)):
            return _no_session(name)
        if shell.busy:
            return envelope(None, "The session is running a command.", success=False)
        shell.folder, shell.command = body.get("exec_dir") or shell.folder, None
        try:
            process = await asyncio.to_thread(
                self.session.machine.start,
                command_id := uuid.uuid4().hex,
                ["bash", "-c", text],
                cwd=shell.folder,
                env=body.get("env"),
                timeout=body.get("hard_timeout"),
            )
        except OSError as error:
            return envelope(None, str(error), success=False)
        command = shell.command = Command(command_id, text, process)
        if not body.get("async_mode"):
            await asyncio.to_thread(process.wait, body.get("timeout"))
        state, streams = command.describe(), _streams(process, {})
        for stream in ("stdout", "stderr"):
            streams[stream] = _clip(streams[stream], body.get("max_output_length", _DEFAULT_OUTPUT))
        return envelope({"session_id": name, **state, **streams})

    async def output(self, request: Request) -> Json | Response:
        body = await request.json()
        if not (shell := self.shells.get(name := body["session_id"])):
            return _no_session(name)
        command = shell.command
        if not command or body.get("command_id") not in (None, command.id):
            return envelope({"session_id": name, "command": None})
        process, count = command.process, len(command.process.chunks)
        if body.get("wait") and not any(_streams(process, body)[s] for s in ("stdout", "stderr")):
            await asyncio.to_thread(process.chunks_after, count, body.get("wait_timeout", 30))
        state, held = command.describe(), 0
        if self.cloud.quirks.late_output and not command.end_reported:
            await asyncio.to_thread(process.wait, 0.05)
            state = command.describe()
            command.end_reported = state["status"] != "running"
            held = 8 * command.end_reported
        return envelope({"session_id": name, "command": state, **_streams(process, body, held)})

    async def write(self, request: Request) -> Json | Response:
        body = await request.json()
        if not (shell := self.shells.get(name := body["session_id"])):
            return _no_session(name)
        if not (shell.command and shell.busy):
            return envelope(None, "No command is running.", success=False)
        await asyncio.to_thread(shell.command.process.write, body["input"].encode())
        return envelope(None)

    async def kill(self, request: Request) -> Json | Response:
        if not (shell := self.shells.get(name := (await request.json())["session_id"])):
            return _no_session(name)
        if shell.command:
            shell.command.kill()
        return envelope(None)

    async def close(self, request: Request, name: str) -> Json | Response:
        if not (shell := self.shells.pop(name, None)):
            return _no_session(name)
        if shell.command:
            shell.command.kill()
        return envelope(None)

    def _open(self, body: Json) -> str:
        """Beyond ten, a new session pushes out the oldest idle one."""
        idle = [name for name, shell in self.shells.items() if shell.command and not shell.busy]
        if len(self.shells) >= _MOST_SHELLS and idle:
            del self.shells[idle[0]]
        name: str = body.get("session_id") or uuid.uuid4().hex
        folder = body.get("exec_dir") or self.session.machine.sandbox.workdir
        self.shells.setdefault(name, Shell(folder))
        return name


def _streams(process: MachineProcess, offsets: Json, held: int = 0) -> Json:
    """Text, with offsets in bytes. `held` bytes of stdout are kept for the next poll."""
    out_at, err_at = offsets.get("offset") or 0, offsets.get("stderr_offset") or 0
    out, err = process.output("stdout")[out_at : -held or None], process.output("stderr")[err_at:]
    return {
        "stdout": out.decode(errors="replace") or None,
        "stderr": err.decode(errors="replace") or None,
        "offset": out_at + len(out),
        "stderr_offset": err_at + len(err),
    }


def _clip(text: str | None, most: int) -> str | None:
    if not (text and most) or len(text) <= most:
        return text
    return f"{text[: most // 2]}\n...\n{text[-most // 2 :]}"


def _no_session(name: str) -> Response:
    return JSONResponse({"detail": f"Session {name} not found"}, 404)
