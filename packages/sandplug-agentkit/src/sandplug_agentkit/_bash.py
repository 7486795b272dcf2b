"""Commands through `/v1/bash`. It runs on our own loop."""

from __future__ import annotations

import contextlib
import functools
import logging
import uuid
from collections.abc import Iterator
from typing import Any

import anyio

from sandplug import ProviderError, SandboxError, SandboxGoneError, UnsupportedError
from sandplug.provider import Request

from . import _loop
from ._gateway import Gateway, GatewayError
from ._http import Json, as_object, as_text, excerpt
from ._loop import ShieldedCall

logger = logging.getLogger("sandplug.agentkit")

WAIT_SECONDS = 25.0  # The longest that one request stays silent.
GRACE_SECONDS = 3.0
NOT_FOUND_SECONDS = 15.0
_IDLE_SHELLS = 4
_ACTIVE = ("pending", "running")


async def call(gateway: Gateway, method: str, route: str, **request: Any) -> Json:
    """The `data` of a reply, which can report failure with HTTP 200."""
    reply = await gateway.json(method, route, **request)
    data = as_object(reply.get("data"))
    if reply.get("success") is False or data.get("success") is False:
        words = excerpt(str(reply.get("message") or data.get("error_type")), gateway.secrets)
        message = f"Sandbox {gateway.name} refused {route}: {words}"
        error = GatewayError(message, retryable=data.get("retryable") is True)
        error.status = 200
        raise error
    return data


class Shells:
    """A pool of the server's bash sessions, each running one request at a time.

    We name them ourselves, so a request can be killed even if no reply to it ever came.
    """

    def __init__(self, gateway: Gateway, reply_bytes: int) -> None:
        self._gateway = gateway
        self._reply_bytes = reply_bytes
        self._idle: list[str] = []
        self._retiring: set[ShieldedCall[None]] = set()
        self._gone = False
        self._missing_since: float | None = None

    async def run(self, request: Request) -> str:
        deadline = anyio.current_time() + request.timeout
        with anyio.fail_after(request.timeout):
            if self._idle:
                try:
                    return await self._run_in(self._idle.pop(), request, deadline, is_new=False)
                except GatewayError as error:
                    if error.status not in (200, 400, 404, 409, 410):
                        raise
                    # The server drops idle sessions when it likes, and a request is safe to repeat.
            return await self._run_in(_new_name(), request, deadline, is_new=True)

    async def warm(self) -> None:
        """Open a session ahead of its use. Raises `UnsupportedError` if the image has none."""
        await self._create(shell := _new_name())
        self._idle.append(shell)

    async def start(self, command: str) -> tuple[str, Json]:
        """Leave a command running in a session of its own. Gives that, and the first reply."""
        shell = _new_name()
        try:
            with anyio.fail_after(WAIT_SECONDS):
                await self._create(shell)
                reply = await self._post("exec", session_id=shell, command=command, async_mode=True)
        except BaseException:
            self._retire(shell, 0)
            raise
        return shell, reply

    def follow(self, shell: str, reply: Json) -> Iterator[str]:
        """The output of a command from `start`. It blocks, so it is for other threads."""
        command_id, running = reply.get("command_id"), True
        while (text := as_text(reply.get("stdout"))) or running:
            yield text
            if reply.get("stdout_gap"):
                raise ProviderError("The sandbox dropped part of a stream.", retryable=True)
            # The reply that reports the end need not hold the last of the output.
            running = reply.get("status") in _ACTIVE or _is_running(reply)
            poll = functools.partial(self._poll, shell, reply, command_id=command_id, wait=running)
            reply = _loop.run(poll)

    async def write(self, shell: str, text: str) -> None:
        await self._post("write", session_id=shell, input=text)

    async def release(self, shell: str) -> None:
        """Close a session from `start`, once its command has had a moment to end."""
        self._retire(shell, GRACE_SECONDS)

    async def aclose(self, *, gone: bool) -> None:
        """Close every session, unless they have gone with the sandbox."""
        self._gone = gone
        while self._idle:
            self._retire(self._idle.pop(), None)
        with anyio.move_on_after(0 if gone else GRACE_SECONDS):
            for closing in list(self._retiring):
                await closing.await_end()
        for closing in list(self._retiring):
            closing.cancel()
        for closing in list(self._retiring):
            await closing.await_end()

    async def _run_in(self, shell: str, request: Request, deadline: float, *, is_new: bool) -> str:
        try:
            if is_new:
                await self._create(shell)
            output, finished = await self._execute(shell, request)
        except (SandboxGoneError, UnsupportedError):
            raise
        except Exception:
            # The core asks again and waits for this very copy, so it must run on.
            self._retire(shell, deadline - anyio.current_time())
            raise
        except BaseException:
            # The core kills the user's command. A file operation gets the time to end cleanly.
            self._retire(shell, GRACE_SECONDS)
            raise
        if finished and len(self._idle) < _IDLE_SHELLS:
            self._idle.append(shell)
        else:
            self._retire(shell, None if finished else 0)
        return output

    async def _create(self, shell: str) -> None:
        try:
            await self._create_when_there_is_room(shell)
            self._missing_since = None
        except GatewayError as error:
            # A gateway that is catching up with a new Session says 404 too, but not for long.
            now = anyio.current_time()
            self._missing_since = since = (
                (self._missing_since or now) if error.status == 404 else None
            )
            if not (error.no_route or (since and now - since > NOT_FOUND_SECONDS)):
                raise
            raise UnsupportedError(
                "This Tool's image has no /v1/bash, which commands and files need. Use an "
                "All-in-one image from 1.9.3 on, or a CodeEnv one."
            ) from error

    async def _create_when_there_is_room(self, shell: str) -> None:
        """The server refuses at its cap, if every session is busy. Callers set a deadline."""
        pause = 0.05
        while True:
            try:
                await self._post("sessions/create", session_id=shell)
                return
            except GatewayError as error:
                if not (error.status == 400 and "session limit" in str(error).lower()):
                    raise
            await anyio.sleep(pause)
            pause = min(pause * 2, 1.0)

    async def _execute(self, shell: str, request: Request) -> tuple[str, bool]:
        reply = await self._post(
            "exec",
            session_id=shell,
            command=request.command,
            timeout=WAIT_SECONDS,
            hard_timeout=request.timeout + GRACE_SECONDS,
            max_output_length=0,
        )
        output, command_id = as_text(reply.get("stdout")), reply.get("command_id")
        running = more = reply.get("status") in _ACTIVE
        while more and len(output) <= self._reply_bytes:
            try:
                reply = await self._poll(shell, reply, command_id=command_id, wait=running)
            except ProviderError as error:
                error.retryable = True  # Otherwise the core would take the command as refused.
                raise
            if reply.get("stdout_gap"):
                raise ProviderError("The sandbox dropped part of a reply.", retryable=True)
            output += (fresh := as_text(reply.get("stdout")))
            # The reply that reports the end need not hold the last of the output.
            more, running = running or bool(fresh), _is_running(reply)
        return output, not running

    async def _poll(self, shell: str, previous: Json, **fields: Any) -> Json:
        offsets = {name: previous.get(name) or 0 for name in ("offset", "stderr_offset")}
        return await self._post(
            "output", session_id=shell, wait_timeout=WAIT_SECONDS, **offsets, **fields
        )

    def _retire(self, shell: str, patience: float | None) -> None:
        """Close it in the background. `None` means that nothing runs in it."""
        self._retiring = {closing for closing in self._retiring if not closing.done}
        if not self._gone:
            self._retiring.add(ShieldedCall(functools.partial(self._end, shell, patience)))

    async def _end(self, shell: str, patience: float | None) -> None:
        running, reply = patience is not None, dict[str, Any]()
        try:
            with anyio.move_on_after(patience):
                while running:
                    try:
                        reply = await self._poll(shell, reply, wait=True)
                        running = _is_running(reply)
                    except SandboxError as error:
                        running = _may_pass(error)
                        await anyio.sleep(running)
        finally:
            with anyio.move_on_after(0 if self._gone else 10, shield=True):
                with contextlib.suppress(SandboxError):
                    if running:
                        await self._post("kill", session_id=shell, signal="SIGKILL")
                try:
                    await self._post(f"sessions/{shell}/close")
                except SandboxError as error:
                    logger.debug("Could not close a bash session: %s", error)

    async def _post(self, route: str, **fields: Any) -> Json:
        return await call(self._gateway, "POST", f"/v1/bash/{route}", json=fields)


def _new_name() -> str:
    return f"sandplug-{uuid.uuid4().hex}"


def _is_running(reply: Json) -> bool:
    return as_object(reply.get("command")).get("status") in _ACTIVE


def _may_pass(error: SandboxError) -> bool:
    """A fault on the way, as opposed to a session or a sandbox that is no more."""
    return isinstance(error, GatewayError) and error.retryable and error.status != 404
