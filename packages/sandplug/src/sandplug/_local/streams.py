"""A two-way stream to one process in a `local` or `host` sandbox.

The client holds the process's own sockets or terminal, so no byte passes through the keeper.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import socket
import struct
import termios
import threading
import time
import weakref
from collections.abc import Sequence

from .._errors import ProviderError
from .._provider.abilities import Stream
from .._wire.scripts import to_bytes
from . import calls, state
from .keeper import messages

_open_streams: weakref.WeakSet[KeeperStream] = weakref.WeakSet()


def open_stream(folder: str, argv: Sequence[str], pty: tuple[int, int] | None) -> KeeperStream:
    # Patient, so that a client that leaves ends the process's input and kills nothing.
    flags, line = (b"pso", b'exec "$@"') if pty else (b"psiou", b'exec "$@" 2>/dev/null')
    words = [b"/bin/sh", b"-c", line, b"sh", *map(to_bytes, argv)]
    size = [b"%d %d" % pty] if pty else []
    peer = state.connect(folder, "calls")
    descriptors: list[int] = []
    try:
        request = b"terminal" if pty else b"run"
        messages.send(peer, [request, *size, flags, b"/", b"%d" % len(words), *words])
        fields, descriptors = messages.receive(peer)
        if fields[0] == b"pipes":
            fields = messages.receive(peer)[0]
        if fields[0] != b"started":
            raise calls.start_error(fields, folder, "/")
        if pty and descriptors:
            descriptors.append(os.dup(descriptors[0]))
        if len(descriptors) < 2:
            raise ProviderError("This process has too many open files. Raise `ulimit -n`.")
    except BaseException as error:
        peer.close()
        for descriptor in descriptors:
            os.close(descriptor)
        if isinstance(error, EOFError | ConnectionError):
            raise state.cut_off(folder) from None
        raise
    return KeeperStream(peer, *descriptors)


class _End:
    """One direction. Its lock keeps `close` from freeing a descriptor that a thread still uses."""

    def __init__(self, descriptor: int, mode: str, peer: socket.socket) -> None:
        os.set_blocking(descriptor, False)
        self.file = open(descriptor, mode, buffering=0)  # noqa: SIM115
        self.lock = threading.Lock()
        self._peer = peer.fileno()
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN if mode == "rb" else select.POLLOUT)
        self._poll.register(peer, select.POLLIN)

    def wait(self, seconds: float | None) -> bool:
        """False if the process has exited or the stream was closed: `peer` tells of both."""
        ready = self._poll.poll(None if seconds is None else min(max(seconds, 0), 3600) * 1000)
        return all(descriptor != self._peer for descriptor, _ in ready)


class KeeperStream(Stream):
    def __init__(self, peer: socket.socket, output: int, feed: int) -> None:
        self._peer = peer
        self._output = _End(output, "rb", peer)
        self._feed = _End(feed, "wb", peer)
        self._closed = False
        _open_streams.add(self)

    def read(self, timeout: float | None) -> bytes:
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._output.lock:
            while not self._closed:
                running = self._output.wait(deadline and deadline - time.monotonic())
                try:
                    return os.read(self._output.file.fileno(), 2**16)
                except BlockingIOError:
                    if not running:  # What it has detached may hold the pipe open for ever.
                        break
                except OSError as error:
                    if error.errno != errno.EIO:  # That is how a terminal ends.
                        raise
                    break
                if deadline and time.monotonic() >= deadline:
                    raise TimeoutError(f"nothing came within {timeout} s")
        return b""

    def write(self, data: bytes) -> None:
        unsent = memoryview(data)
        with self._feed.lock:
            while unsent and not self._closed:
                try:
                    unsent = unsent[os.write(self._feed.file.fileno(), unsent) :]
                except BlockingIOError:
                    if not self._feed.wait(None):
                        break
                except OSError as error:
                    if error.errno not in (errno.EIO, errno.ECONNRESET):
                        raise
                    break
        if unsent:
            raise BrokenPipeError(errno.EPIPE, "The stream has ended")

    def resize(self, rows: int, cols: int) -> None:
        # Not under a lock, which a waiting read or write holds. A closed file raises ValueError.
        with contextlib.suppress(OSError, ValueError):
            fcntl.ioctl(self._feed.file, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._peer.shutdown(socket.SHUT_RDWR)
        with self._feed.lock, self._output.lock:
            self._release()

    def _release(self) -> None:
        for held in (self._feed.file, self._output.file, self._peer):
            held.close()

    def _leave_to_parent(self) -> None:
        self._closed = True
        self._feed.lock, self._output.lock = threading.Lock(), threading.Lock()
        self._release()


def _after_fork() -> None:
    """A child's copy of a pipe would keep the process's input open after its client has died."""
    for stream in list(_open_streams):
        stream._leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
