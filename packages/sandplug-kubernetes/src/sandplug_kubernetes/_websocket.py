"""A WebSocket on a connection that httpx has upgraded."""

from __future__ import annotations

import collections
import contextlib
import selectors
import socket
import ssl
import threading
import time

import httpcore
import httpx
from wsproto import events
from wsproto.connection import Connection, ConnectionType
from wsproto.utilities import LocalProtocolError

_READ_BYTES = 2**16
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_PING_SECONDS = 30  # Load balancers drop a connection that is silent for a minute.
# poll has no limit on a descriptor's number, and needs no descriptor of its own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class WebSocket:
    """One thread may receive while another sends or closes.

    A TLS socket must not be used by two threads at once. So it never blocks, each use holds a
    lock, and waiting happens outside that lock.
    """

    def __init__(self, response: httpx.Response) -> None:
        stream = response.extensions["network_stream"]
        self._response = response
        self._socket: socket.socket = stream.get_extra_info("socket")
        self._frames = Connection(ConnectionType.CLIENT)
        self._messages: collections.deque[bytes] = collections.deque()
        self._partial = bytearray()
        self._ended = self._closed = False
        self._using, self._sending = threading.Lock(), threading.Lock()
        with contextlib.suppress(httpcore.NetworkError, httpcore.TimeoutException):
            # httpx may have read past the headers, and only its own stream gives that back.
            self._take(stream.read(_READ_BYTES, timeout=1e-6))
        self._socket.setblocking(False)

    def receive(self, timeout: float | None) -> bytes | None:
        """The next message, or `None` at the end. After a `TimeoutError` it stays usable."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not (self._messages or self._ended):
            try:
                with self._using:
                    data = b"" if self._closed else self._socket.recv(_READ_BYTES)
            except _NOT_YET:
                left = deadline - time.monotonic()
                if left <= 0:
                    raise TimeoutError("The pod sent nothing in time.") from None
                if not self._wait(selectors.EVENT_READ, min(left, _PING_SECONDS)):
                    self._send_control(events.Ping())
            except OSError as error:
                raise ConnectionError(f"The connection to the cluster broke: {error}") from error
            else:
                self._take(data)
        return self._messages.popleft() if self._messages else None

    def send(self, message: bytes) -> None:
        with self._sending:
            self._write(events.BytesMessage(message))

    def close(self) -> None:
        with self._using:
            if not self._closed:
                self._closed = True
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)  # Wakes the threads that wait.
                self._response.close()

    def _take(self, data: bytes) -> None:
        if not data:
            self._ended = True
            return
        self._frames.receive_data(data)
        for event in self._frames.events():
            if isinstance(event, events.Message):
                self._partial += event.data.encode() if isinstance(event.data, str) else event.data
                if event.message_finished:
                    self._messages.append(bytes(self._partial))
                    self._partial.clear()
            elif isinstance(event, events.Ping):
                self._send_control(event.response())
            elif isinstance(event, events.CloseConnection):
                self._ended = True

    def _send_control(self, event: events.Event) -> None:
        """Left out beside a write, which shows that we are alive and may wait for this reader."""
        if self._sending.acquire(blocking=False):
            try:
                with contextlib.suppress(ConnectionError):
                    self._write(event)
            finally:
                self._sending.release()

    def _write(self, event: events.Event) -> None:
        try:
            data = memoryview(self._frames.send(event))
        except LocalProtocolError as error:
            raise ConnectionError("The cluster has closed the stream.") from error
        while data:
            try:
                with self._using:
                    if self._closed:
                        raise BrokenPipeError("the stream is closed")
                    data = data[self._socket.send(data) :]
            except _NOT_YET:
                self._wait(selectors.EVENT_WRITE, 1)
            except OSError as error:
                raise ConnectionError(f"The connection to the cluster broke: {error}") from error

    def _wait(self, event: int, seconds: float) -> bool:
        with _Selector() as selector, contextlib.suppress(ValueError, OSError):
            selector.register(self._socket, event)
            return bool(selector.select(seconds))
        return True  # It was closed meanwhile, which the caller's next try finds.
