"""One command in a `local` or `host` sandbox, as the client sees it."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import math
import os
import select
import selectors
import socket
import sys
import termios
import time
from collections.abc import Callable
from typing import NamedTuple

import anyio
import anyio.lowlevel

from .._errors import ConfigError, ProviderError, UnsupportedError
from .._provider.abilities import Job
from .._wire.scripts import to_bytes
from . import state
from .keeper import messages
from .keeper.plan import NO_RANGE

_KILL_SECONDS = 10


class Style(NamedTuple):
    """A `patient` call may finish when its caller leaves, so that no file stays half-changed."""

    shell: bytes
    patient: bool = False


COMMAND = Style(b"shell")


def run(folder: str, job: Job, style: Style = COMMAND) -> int | None:
    with contextlib.closing(_Call(folder, job, style, _Poll())) as call:
        try:
            while not call.ended:
                call.step(call.seconds_left())
        finally:
            while call.abandon():
                call.step(call.seconds_left())
        return call.code


async def arun(folder: str, job: Job, style: Style = COMMAND) -> int | None:
    # A selector is itself a descriptor, so the event loop has only one to watch for each call.
    async def step() -> None:
        with anyio.move_on_after(call.seconds_left()):
            await anyio.wait_readable(selector)
        call.step(0)

    await anyio.lowlevel.checkpoint_if_cancelled()
    with (
        selectors.DefaultSelector() as selector,
        contextlib.closing(_Call(folder, job, style, selector)) as call,
    ):
        try:
            while not call.ended:
                await step()
        finally:
            while call.abandon():
                with anyio.CancelScope(shield=True):
                    await step()
        return call.code


class _Poll:
    """The part of a selector that a blocking call needs, at a fraction of the cost."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self.unregister = self._poll.unregister

    def register(self, descriptor: int, events: int) -> None:
        reading = events == selectors.EVENT_READ
        self._poll.register(descriptor, select.POLLIN if reading else select.POLLOUT)

    def ready(self, seconds: float) -> list[int]:
        return [descriptor for descriptor, _ in self._poll.poll(seconds * 1000)]


class _Call:
    def __init__(
        self, folder: str, job: Job, style: Style, selector: _Poll | selectors.BaseSelector
    ) -> None:
        self.ended = False
        self.code: int | None = None
        self._folder = folder
        self._job = job
        self._patient = style.patient
        self._selector = selector
        self._deadline = time.monotonic() + (job.timeout or math.inf) + 1  # The spawner is first.
        self._killing = self._abandoned = False
        self._pipes: list[int] = []
        self._sinks: dict[int, Callable[[bytes], None]] = {}
        self._unsent = memoryview(job.stdin)
        self._peer = state.connect(folder, "calls")
        try:
            messages.send(self._peer, _request(job, style))
        except BaseException as error:
            self._peer.close()
            if isinstance(error, ConnectionError):
                raise state.gone(folder) from error
            raise
        selector.register(self._peer.fileno(), selectors.EVENT_READ)

    def seconds_left(self) -> float:
        return min(max(self._deadline - time.monotonic(), 0), 3600)

    def step(self, seconds: float) -> None:
        if isinstance(self._selector, _Poll):
            ready = self._selector.ready(seconds)
        else:
            ready = [key.fd for key, _ in self._selector.select(seconds)]
        for descriptor in ready:
            if descriptor == self._peer.fileno():
                self._hear()
            elif descriptor in self._sinks:
                self._read(descriptor, 2**16)
            elif descriptor in self._pipes:
                self._write(descriptor)
        if not self.ended and time.monotonic() >= self._deadline:
            self.ended = self._killing
            self._kill()

    def abandon(self) -> bool:
        """Kill a command whose caller has left. True until its processes are gone."""
        if self.ended:
            return False
        if not self._patient:
            self._kill()
        elif not self._abandoned:
            self._deadline = min(self._deadline, time.monotonic() + _KILL_SECONDS)
        self._abandoned = True
        return True

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._peer.shutdown(socket.SHUT_RDWR)  # A forked child may hold a copy.
        self._peer.close()
        for pipe in self._pipes:
            os.close(pipe)

    def _kill(self) -> None:
        if not self._killing:
            self._killing = True
            self._deadline = time.monotonic() + _KILL_SECONDS
            with contextlib.suppress(OSError):
                self._peer.send(b"k")

    def _hear(self) -> None:
        self.ended = True
        try:
            fields, descriptors = messages.receive(self._peer)
        except EOFError:
            if self._abandoned:
                return
            raise state.cut_off(self._folder) from None
        if fields[0] == b"pipes":
            self.ended = False
            self._adopt(descriptors)
        elif self._abandoned:
            return
        elif fields[0] == b"failed":
            raise start_error(fields, self._folder, self._job.cwd)
        else:
            self.code = int(fields[1]) if fields[0] == b"exit" else None
            if b"memory" in fields[2:]:
                self._job.on_out_of_memory()
            # All that the command wrote is in the pipes by now. Background output may follow.
            for pipe in list(self._sinks):
                if waiting := int.from_bytes(
                    fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder
                ):
                    self._read(pipe, waiting)

    def _adopt(self, pipes: list[int]) -> None:
        self._pipes = pipes
        sinks = [sink for sink in (self._job.on_stdout, self._job.on_stderr) if sink]
        if len(pipes) < len(sinks) + bool(self._unsent):
            raise ProviderError("This process has too many open files. Raise `ulimit -n`.")
        self._sinks = dict(zip(pipes, sinks, strict=False))
        for pipe in pipes:
            os.set_blocking(pipe, False)
            events = selectors.EVENT_READ if pipe in self._sinks else selectors.EVENT_WRITE
            self._selector.register(pipe, events)

    def _read(self, pipe: int, size: int) -> None:
        try:
            data = os.read(pipe, size)
        except BlockingIOError:
            return
        if not data:
            del self._sinks[pipe]
            self._drop(pipe)
        elif not self._abandoned:
            self._sinks[pipe](data)

    def _write(self, pipe: int) -> None:
        try:
            self._unsent = self._unsent[os.write(pipe, self._unsent[: 2**18]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._drop(pipe)

    def _drop(self, pipe: int) -> None:
        self._selector.unregister(pipe)
        self._pipes.remove(pipe)
        os.close(pipe)


def _request(job: Job, style: Style) -> list[bytes]:
    if isinstance(job.command, str):
        argv = [style.shell, b"-c", b"--", to_bytes(job.command)]
    else:  # Through a shell, for its search of PATH and its codes 126 and 127.
        argv = [b"/bin/sh", b"-c", b'exec "$@"', b"sh", *map(to_bytes, job.command)]
    wanted = {b"e": job.on_stderr, b"i": job.stdin, b"p": style.patient}
    flags = b"".join(flag for flag, is_wanted in wanted.items() if is_wanted)
    flags += b" %f" % job.timeout if job.timeout else b""
    variables = [to_bytes(f"{name}={value}") for name, value in job.env.items()]
    user = [b"as", to_bytes(job.user)] if job.user else []
    return [*user, b"run", flags, to_bytes(job.cwd or "/"), b"%d" % len(argv), *argv, *variables]


def start_error(failure: list[bytes], sandbox: str, folder: str | None) -> Exception:
    step, code = failure[1], int(failure[2])
    if step == b"folder":
        return OSError(code, os.strerror(code), folder)
    if step == b"user":
        reason = failure[3].decode(errors="replace")
        return (UnsupportedError if NO_RANGE in reason else ConfigError)(f"Bad user: {reason}.")
    if code == errno.ENOMEM and (gone := state.ending(sandbox)):
        return gone  # Linux gives this code for a pid namespace whose init has ended.
    if code == errno.E2BIG:
        return ConfigError("The arguments and variables are too large together. Use a file.")
    reason = "it is at its limit of processes" if code == errno.EAGAIN else os.strerror(code)
    return ProviderError(f"The sandbox could not start the command: {reason}.")
