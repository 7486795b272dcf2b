"""What a gateway does wherever it runs: it readies its process, and takes connections."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import signal
import socket
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from . import linking
from .connections import Connection, Policy
from .streams import Socket

_MOST_CONNECTIONS = 1024
_MOST_DESCRIPTORS = 8192


class Acceptor:
    """`host_of` tells which host a client wants. If it cannot, the connection is reset."""

    def __init__(
        self, policy: Policy, tasks: TaskGroup, host_of: Callable[[Socket], Awaitable[str | None]]
    ) -> None:
        self._policy = policy
        self._tasks = tasks
        self._host_of = host_of
        self._places = anyio.Semaphore(_MOST_CONNECTIONS)

    def add(self, listener: socket.socket) -> None:
        self._tasks.start_soon(self._accept, listener)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await anyio.wait_readable(listener)
            await self._places.acquire()  # The rest wait in the kernel's queue.
            try:
                self._tasks.start_soon(self._serve, Socket(listener.accept()[0]))
            except OSError:
                self._places.release()
                await anyio.sleep(0.01)  # No descriptor may be left.

    async def _serve(self, client: Socket) -> None:
        try:
            if not (host := await self._host_of(client)):
                raise ConnectionRefusedError
            await Connection(self._policy, client, host, client.raw.getsockname()[1]).serve()
        except Exception:  # Whatever the sandbox or a server sends ends only this connection.
            client.reset()
        finally:
            client.raw.close()
            self._places.release()


async def whenever_readable(source: socket.socket, handle: Callable[[], None]) -> None:
    while True:
        await anyio.wait_readable(source)
        with contextlib.suppress(OSError):
            handle()
        await checkpoint()


def prepare_process() -> None:
    linking.hide_memory()
    # These are inherited from the caller.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    limit = _MOST_DESCRIPTORS if most < 0 else min(most, _MOST_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))


def leave_parent() -> None:
    """Go on in a process that is not the child of a creator which it outlives."""
    if os.fork():
        os._exit(0)
    os.setsid()


def say(message: dict[str, str]) -> None:
    print(json.dumps(message), flush=True)


def report_ready() -> None:
    say({})
    with open(os.devnull, "r+") as null:
        for descriptor in (0, 1, 2):
            os.dup2(null.fileno(), descriptor)
