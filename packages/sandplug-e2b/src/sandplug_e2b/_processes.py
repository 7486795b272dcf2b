"""Processes, through the SDK's RPC client: its `commands` turn output into text."""

from __future__ import annotations

import base64
import contextlib
import math
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from connectrpc.errors import ConnectError
from e2b import Sandbox
from e2b.envd.client_async import as_stream, create_rpc_client
from e2b.envd.process import process_pb as pb
from e2b.envd.process.process_connect import ProcessClient
from protobuf import Oneof

from sandplug import UnsupportedError
from sandplug.provider import AsyncProcess

_CALL_MS = 60_000
_SWITCH = """group=${1:-$(id -g -- "$0" 2>/dev/null || echo 0)}; shift
HOME=$(getent passwd "$0" | cut -d: -f6); export HOME="${HOME:-/}"
exec setpriv --reuid="$0" --regid="$group" --clear-groups -- "$@"
"""


class Process(AsyncProcess):
    def __init__(self, sandbox: Sandbox, pty: tuple[int, int] | None = None) -> None:
        self._sandbox = sandbox
        self.pty = pty

    async def start(
        self, argv: Sequence[str], user: str | None = None, seconds: float | None = None
    ) -> None:
        """With `seconds`, it has no input, and is killed after that long."""
        sandbox, headers = self._sandbox, {"Keepalive-Ping-Interval": "50"}
        if user and (user.isdigit() or ":" in user):  # E2B knows users only by name.
            argv, user = ["/bin/sh", "-c", _SWITCH, *user.partition(":")[::2], *argv], "root"
        if user:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:".encode()).decode()
        request = pb.StartRequest(
            process=pb.ProcessConfig(cmd=argv[0], args=list(argv[1:]), cwd="/" if user else None),
            pty=_terminal(*self.pty) if self.pty else None,
            stdin=not seconds,
        )
        self._rpc = create_rpc_client(
            ProcessClient, sandbox.envd_api_url, sandbox.connection_config
        )
        limit = math.ceil(seconds * 1000) if seconds else None
        self._events = as_stream(self._rpc.start(request, headers=headers, timeout_ms=limit))
        try:
            started = await anext(self._events, None)
        except ConnectError as error:
            if user and error.code.value == "unauthenticated" and "user" in error.message:
                raise UnsupportedError(f"The sandbox has no user {user}.") from error
            raise
        if not started:
            raise ConnectionError("E2B's reply ended before the process started.")
        self._selector = pb.ProcessSelector(selector=_one_of("pid", _event(started).value.pid))

    async def output(self) -> AsyncGenerator[bytes, None]:
        """There is no offset to resume from, so a cut is an error."""
        async with contextlib.aclosing(self._events):
            has_ended = False
            async for event in (_event(each) async for each in self._events):
                has_ended |= event.field == "end"
                if event.field == "data" and event.value.output.field != "stderr":
                    yield event.value.output.value
        if not has_ended:
            raise ConnectionError("E2B's reply ended before the process did.")

    async def write(self, data: bytes) -> None:
        sent = pb.ProcessInput(input=_one_of("pty" if self.pty else "stdin", data))
        request = pb.SendInputRequest(process=self._selector, input=sent)
        await self._rpc.send_input(request, timeout_ms=_CALL_MS)

    async def close(self) -> None:
        if not self.pty:
            request = pb.CloseStdinRequest(process=self._selector)
            await self._rpc.close_stdin(request, timeout_ms=_CALL_MS)

    async def resize(self, rows: int, cols: int) -> None:
        request = pb.UpdateRequest(process=self._selector, pty=_terminal(rows, cols))
        await self._rpc.update(request, timeout_ms=_CALL_MS)


def _terminal(rows: int, cols: int) -> pb.PTY:
    return pb.PTY(size=pb.PTY.Size(rows=rows, cols=cols))


def _event(response: Any) -> Any:
    return response.event.event


def _one_of(field: str, value: object) -> Any:
    return Oneof(field, value)
