"""The data plane's load balancer: it checks both tokens, then joins the caller to a port."""

from __future__ import annotations

import asyncio
import contextlib
import time
from asyncio import StreamReader, StreamWriter
from http import HTTPStatus

from sandplug import SandboxGoneError
from sandplug.testing.emulation import Faults

from ._control import ControlPlane
from ._state import Behaviour, Record
from ._wire import Refusal, Signer, Table

AUDIENCE = "https://aiplatform.googleapis.com/"
_BROWSER_PORTS = [{"port": 8080}, {"port": 9222}]


class Router:
    """`address` serves public sandboxes. Private ones are served at their own port's number."""

    def __init__(
        self, control: ControlPlane, signer: Signer, faults: Faults, behaviour: Behaviour
    ) -> None:
        self.address = ""
        self._control = control
        self._signer = signer
        self._faults = faults
        self._behaviour = behaviour
        self._serving: set[object] = set()

    def connection_info(self, sandbox: Record) -> Table:
        now = time.time()
        claims = {"sandbox": sandbox.name, "exp": now + self._behaviour.routing_token_seconds}
        info = {"routingToken": self._signer.sign({**claims, "iat": now})}
        if _is_private(sandbox):
            return {**info, "serviceAttachment": "projects/tenant/serviceAttachments/sandboxes"}
        return {**info, "loadBalancerIp": self.address}

    async def serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        # Once its caller has left, nothing else keeps a task from the garbage collector.
        task = asyncio.current_task()
        assert task
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)
        with (
            contextlib.suppress(OSError, EOFError, asyncio.CancelledError),
            contextlib.closing(writer),
        ):
            try:
                await self._forward(reader, writer)
            except Refusal as refusal:
                line = f"HTTP/1.1 {refusal.code} {HTTPStatus(refusal.code).phrase}"
                head = f"{line}\r\nConnection: close\r\nContent-Length: {len(refusal.message)}"
                writer.write(f"{head}\r\n\r\n{refusal.message}".encode())
                while await reader.read(2**16):  # Closing on an unread body would lose the reply.
                    pass

    async def _forward(self, reader: StreamReader, writer: StreamWriter) -> None:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        if fault := self._faults.meet(first.rpartition(" ")[0]):
            await asyncio.sleep(fault.delay)
        if fault and fault.fails and not fault.after:
            _fail(fault.status)
            return
        port = await asyncio.to_thread(self._open_port, headers)
        if "upgrade" not in headers:  # So that each request has its tokens checked.
            lines = [line for line in lines if not line.lower().startswith("connection:")]
            lines.append("Connection: close")
        head = "\r\n".join([first, *lines, "", ""]).encode("latin-1")
        loses_reply = fault and fault.fails
        answered = await _exchange(port, head, reader, None if loses_reply else writer)
        if fault and loses_reply:
            _fail(fault.status)
        elif not answered:
            raise Refusal(502, "Nothing answers on that port.")

    def _open_port(self, headers: dict[str, str]) -> int:
        token = headers.get("authorization", "").removeprefix("Bearer ")
        route, port = headers.get("x-sandbox-routing-token", ""), headers.get("x-sandbox-port", "")
        protocols = headers.get("sec-websocket-protocol", "").split(", ")
        if len(protocols) == 4 and protocols[0] == "v1.stream":
            token, route, port = protocols[1:]
        name = self._signer.claims(route).get("sandbox")
        if not name or self._signer.claims(token).get("aud") != AUDIENCE:
            raise Refusal(401, "A token is missing, wrong or expired.")
        sandbox = self._control.find(name)
        if _is_private(sandbox) and not headers.get("host", "").endswith(f":{port}"):
            raise Refusal(403, "This sandbox is private.")
        ports = sandbox.template.get("customContainerEnvironment", {}).get("ports", [])
        ports = _BROWSER_PORTS if sandbox.variant == "browser" else ports
        if sandbox.state != "RUNNING" or port not in [str(each["port"]) for each in ports]:
            raise Refusal(503, "No healthy upstream.")
        assert sandbox.machine
        try:
            return int(sandbox.machine.sandbox.endpoint(int(port)).url.rpartition(":")[2])
        except SandboxGoneError:
            raise Refusal(503, "No healthy upstream.") from None


def _is_private(sandbox: Record) -> bool:
    ingress = sandbox.template.get("ingressControlConfig", {})
    return bool(ingress.get("enablePrivateServiceConnect"))


def _fail(status: int | None) -> None:
    if status:
        raise Refusal(status, f"Injected fault {status}")


async def _exchange(port: int, head: bytes, body: StreamReader, reply: StreamWriter | None) -> bool:
    """Whether the port answered."""
    start = b""
    with contextlib.suppress(OSError):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(head)
        sending = asyncio.create_task(_pipe(body, writer))
        try:
            start = await reader.read(2**16)
            if start and reply:
                reply.write(start)
                await _pipe(reader, reply)
        finally:
            writer.close()
            sending.cancel()
            await asyncio.wait([sending])
    return bool(start)


async def _pipe(reader: StreamReader, writer: StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
