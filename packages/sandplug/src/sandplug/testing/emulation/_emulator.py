"""The life of an emulator: a loopback port, a serving thread and the variables that point at it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import fnmatch
import os
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, Self

from ._faults import Faults
from ._machines import Machines


class Emulator(ABC):
    """Use it in a `with` block. `asyncio.to_thread` has threads enough for every request.

    Attributes:
        url: `http://127.0.0.1:PORT`, once started.
        hidden_variables: Patterns for variables that could lead the SDK to the real service.
    """

    hidden_variables: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self.machines = Machines()
        self.faults = Faults()
        self.url = ""
        self._running = contextlib.ExitStack()

    @abstractmethod
    def variables(self) -> Mapping[str, str]:
        """`SANDPLUG_SANDBOX`, and the endpoint and fake credentials in variables of their own."""

    @abstractmethod
    def serving(self, listener: socket.socket) -> contextlib.AbstractAsyncContextManager[object]:
        """Serve on the listener, under asyncio, for the length of the block."""

    def environment(self) -> dict[str, str]:
        """This process's environment, changed so that the provider reaches only the emulator."""
        hidden = (*self.hidden_variables, "*_PROXY")
        kept = {
            name: value
            for name, value in os.environ.items()
            if not any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in hidden)
        }
        return {**kept, **self.variables()}

    @contextlib.contextmanager
    def activated(self) -> Iterator[Self]:
        """Give this very process that environment, for the length of the block."""
        before, during = dict(os.environ), self.environment()
        changed = {name for name in {*before, *during} if before.get(name) != during.get(name)}
        _assign(changed, during)
        try:
            yield self
        finally:
            _assign(changed, before)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            started: concurrent.futures.Future[None] = concurrent.futures.Future()
            stopping = threading.Event()
            main = self._serve(listener, started, stopping)
            thread = threading.Thread(target=asyncio.run, args=(main,), daemon=True)
            thread.start()
            stack.callback(self.machines.close)  # Again, for those that were being created.
            stack.callback(thread.join, 30)
            stack.callback(stopping.set)
            stack.callback(self.machines.close)
            started.result()
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    async def _serve(
        self,
        listener: socket.socket,
        started: concurrent.futures.Future[None],
        stopping: threading.Event,
    ) -> None:
        asyncio.get_running_loop().set_default_executor(concurrent.futures.ThreadPoolExecutor(1024))
        try:
            async with self.serving(listener):
                started.set_result(None)
                while not stopping.is_set():
                    await asyncio.sleep(0.05)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)


def _assign(names: set[str], values: Mapping[str, str]) -> None:
    for name in names:
        if name in values:
            os.environ[name] = values[name]
        else:
            os.environ.pop(name, None)
