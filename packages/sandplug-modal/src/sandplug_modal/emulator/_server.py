"""Serves the control plane and the command router on one port, behind credentials and faults."""

from __future__ import annotations

import asyncio
import contextlib
import fnmatch
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream
from modal_proto import api_pb2, task_command_router_pb2

from sandplug import SandboxGoneError

from ._control import ControlPlane
from ._images import Images
from ._router import Router
from ._service import Service

_STATUSES = {
    400: Status.INVALID_ARGUMENT,
    401: Status.UNAUTHENTICATED,
    403: Status.PERMISSION_DENIED,
    404: Status.NOT_FOUND,
    409: Status.FAILED_PRECONDITION,
    429: Status.RESOURCE_EXHAUSTED,
    500: Status.INTERNAL,
}
# Set to nothing, since they could also come from a profile that the SDK has read already.
_BLANKED = (
    *("ACCESS_TOKEN", "OIDC_TOKEN_FILE", "OIDC_TRUST_ID", "ENVIRONMENT"),
    *("OAUTH_REFRESH_TOKEN", "OAUTH_CLIENT_ID", "OAUTH_JWT_KEY"),
)


class ModalEmulator(Service):
    """`Fault.route` matches an RPC's name, and `Fault.status` becomes the like gRPC status."""

    hidden_variables = ("MODAL_*",)

    def __init__(self) -> None:
        super().__init__()
        self._token = "ak-emulated", f"as-{secrets.token_hex(8)}"

    def variables(self) -> dict[str, str]:
        return {
            "SANDPLUG_SANDBOX": "modal",
            "MODAL_SERVER_URL": self.url,
            "MODAL_TOKEN_ID": self._token[0],
            "MODAL_TOKEN_SECRET": self._token[1],
            "MODAL_CONFIG_PATH": os.path.join(os.devnull, "modal.toml"),
            "MODAL_DISABLE_API_PROXY": "1",
            **{f"MODAL_{name}": "" for name in _BLANKED},
        }

    def injected_headers(self, sandbox_id: str, host: str) -> dict[str, str]:
        """What Modal's proxy would set on that sandbox's HTTPS requests to the host."""
        machine = self.machines.get(sandbox_id)
        rules = machine.data["proxy"] if machine else ()
        return next((headers for domain, headers in rules if fnmatch.fnmatch(host, domain)), {})

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        control = ControlPlane(self, Images(self))
        router = Router(control)
        self._handlers = {
            **self._bind(api_pb2, control, self._check_token),
            **self._bind(api_pb2, control.images, self._check_token),
            **self._bind(task_command_router_pb2, router, router.check_access),
        }
        server = Server([self])
        await server.start(sock=listener, backlog=1024)
        try:
            yield
        finally:
            server.close()

    def __mapping__(self) -> dict[str, Handler]:
        return self._handlers

    def _check_token(self, metadata: Any, _request: object) -> None:
        if (metadata.get("x-modal-token-id"), metadata.get("x-modal-token-secret")) != self._token:
            raise GRPCError(Status.UNAUTHENTICATED, "Token not found")

    def _bind(self, module: Any, service: object, check: Callable[..., None]) -> dict[str, Handler]:
        """A handler for each RPC that `service` has a method for. The rest are UNIMPLEMENTED."""
        (descriptor,) = module.DESCRIPTOR.services_by_name.values()
        return {
            f"/{descriptor.full_name}/{rpc.name}": self._handler(rpc, method, check)
            for rpc in descriptor.methods
            if (method := getattr(service, rpc.name, None))
        }

    def _handler(self, rpc: Any, method: Callable[..., Any], check: Callable[..., None]) -> Handler:
        """Methods give the fields of their reply, or yield those of each reply."""
        reply_type = rpc.output_type._concrete_class

        async def replies(stream: Stream[Any, Any]) -> AsyncIterator[Any]:
            request = await stream.recv_message()
            check(stream.metadata, request)
            result: Any = method(request, stream) if rpc.client_streaming else method(request)
            if rpc.server_streaming:
                async for fields in result:
                    yield reply_type(**fields)
            else:
                yield reply_type(**await result or {})

        async def handle(stream: Stream[Any, Any]) -> None:
            try:
                await self._answer(rpc.name, stream, replies(stream))
            except SandboxGoneError:
                raise GRPCError(Status.NOT_FOUND, "Sandbox has already shut down") from None

        sides = ("STREAM" if on else "UNARY" for on in (rpc.client_streaming, rpc.server_streaming))
        cardinality = Cardinality["_".join(sides)]
        return Handler(handle, cardinality, rpc.input_type._concrete_class, reply_type)

    async def _answer(
        self, name: str, stream: Stream[Any, Any], replies: AsyncIterator[Any]
    ) -> None:
        fault = self.faults.meet(name)
        if fault and not fault.fails:
            await asyncio.sleep(fault.delay)
        if not (fault and fault.fails):
            async for reply in replies:
                await stream.send_message(reply)
            return
        if fault.after:
            async for _ in replies:
                pass
        await asyncio.sleep(fault.delay)
        if fault.status:
            status = _STATUSES.get(fault.status, Status.UNAVAILABLE)
            raise GRPCError(status, f"Injected fault {fault.status}")
        stream.peer._transport.abort()
        await asyncio.Event().wait()  # Losing the connection cancels this.
