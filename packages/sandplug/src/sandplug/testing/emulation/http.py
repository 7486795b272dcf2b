"""The base of emulators that speak HTTP. It needs Starlette and Uvicorn."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from abc import abstractmethod
from collections.abc import AsyncIterator
from typing import Any, ClassVar

import uvicorn
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from ._emulator import Emulator

__all__ = ["HttpEmulator"]


class HttpEmulator(Emulator):
    """Serves an ASGI application, with the ordered faults in front of it.

    Attributes:
        serves_websockets: It needs the `websockets` package then. For faults, a handshake is a GET.
    """

    serves_websockets: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self._transports: dict[object, asyncio.Transport] = {}

    @abstractmethod
    def application(self) -> ASGIApp: ...

    def fault_response(self, status: int) -> Response:
        """How the service words a failure. Override it to give the service's own shape."""
        return JSONResponse({"message": f"Injected fault {status}"}, status)

    def drop_connection(self, scope: Scope) -> None:
        """Reset the connection of a request, such as one in mid-stream."""
        if transport := self._transports.get(tuple(scope["client"])):
            transport.abort()

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        transports, application = self._transports, self.application()

        class Protocol(H11Protocol):
            def connection_made(self, transport: Any) -> None:
                super().connection_made(transport)
                transports[self.client] = transport

            def connection_lost(self, exc: Exception | None) -> None:
                transports.pop(self.client, None)
                super().connection_lost(exc)

        async def faulty(scope: Scope, receive: Receive, send: Send) -> None:
            await self._handle(application, scope, receive, send)

        config = uvicorn.Config(
            faulty,
            http=Protocol,
            ws="websockets-sansio" if self.serves_websockets else "none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield
        finally:
            server.should_exit = True
            await running

    async def _handle(
        self, application: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        query = scope["query_string"].decode("latin-1")
        target = f"{scope['path']}?{query}" if query else scope["path"]
        fault = self.faults.meet(f"{scope.get('method', 'GET')} {target}")
        if fault and not fault.fails:
            await asyncio.sleep(fault.delay)
        if not (fault and fault.fails):
            await application(scope, receive, send)
            return

        async def swallow(_: Message) -> None:
            await asyncio.sleep(0)

        if fault.after:
            await application(scope, receive, swallow)
        await asyncio.sleep(fault.delay)
        if fault.status:
            await self.fault_response(fault.status)(scope, receive, send)
        else:
            self.drop_connection(scope)
            await asyncio.sleep(0.01)  # Lets Uvicorn notice, so that it reports no missing reply.
