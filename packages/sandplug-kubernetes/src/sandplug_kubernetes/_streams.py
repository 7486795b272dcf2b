"""Exec and port forwarding. Each message of both starts with the number of its channel."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Sequence

from sandplug import ProviderError
from sandplug.provider import Stream

from ._api import Api, ApiError
from ._manifests import CONTAINER
from ._websocket import WebSocket

REPLY_BYTES = 16 * 2**20
_STDIN, _STDOUT, _STATUS, _RESIZE = b"\0", b"\1", b"\3", b"\4"
_FORWARDED = b"\0"
_MESSAGE_BYTES = 2**15
_SCRIPT_SECONDS = 60


class ExecStream(Stream):
    """`on_failure` is called before a stream that did not end well says so. It may raise."""

    def __init__(
        self,
        api: Api,
        pod: str,
        argv: Sequence[str],
        pty: tuple[int, int] | None = None,
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        query = {"container": CONTAINER, "command": list(argv), "stdin": True, "stdout": True}
        try:
            self._socket = api.connect(
                f"pods/{pod}/exec",
                {**query, "tty": pty is not None},
                ("v5.channel.k8s.io", "v4.channel.k8s.io"),
            )
        except ApiError as error:
            # The container may be on its way out, which the watch will soon tell.
            on_failure()
            raise ProviderError(str(error), retryable=error.status != 403) from error
        self._on_failure = on_failure
        self._ended = False
        if pty:
            self.resize(*pty)

    def read(self, timeout: float | None) -> bytes:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._ended:
            message = self._socket.receive(deadline and max(deadline - time.monotonic(), 0))
            if message is None:
                self._fail("the connection was closed")
            elif message[:1] == _STDOUT and message[1:]:
                return message[1:]
            elif message[:1] == _STATUS and message[1:]:
                status = json.loads(message[1:])
                if status.get("status") != "Success" and status.get("reason") != "NonZeroExitCode":
                    self._fail(status.get("message", "no reason was given"))
                self._ended = True
        return b""

    def write(self, data: bytes) -> None:
        _send(self._socket, _STDIN, data)

    def resize(self, rows: int, cols: int) -> None:
        self._socket.send(_RESIZE + json.dumps({"Height": rows, "Width": cols}).encode())

    def close(self) -> None:
        self._ended = True
        self._socket.close()

    def abort(self) -> None:
        """Make a waiting `read` or `write` fail."""
        self._socket.close()

    def _fail(self, reason: str) -> None:
        if not self._ended:
            self._on_failure()
            raise ProviderError(f"A program in the pod was cut off: {reason}", retryable=True)


class PortStream(Stream):
    """One TCP connection to a port on the pod's loopback, which no NetworkPolicy stops."""

    def __init__(self, api: Api, pod: str, port: int) -> None:
        query = {"ports": port}
        self._socket = api.connect(f"pods/{pod}/portforward", query, ("v4.channel.k8s.io",))
        self._opened: set[bytes] = set()

    def read(self, timeout: float | None) -> bytes:
        while message := self._socket.receive(timeout):
            channel, data = message[:1], message[1:]
            if channel not in self._opened:  # Each channel starts with the port's number.
                self._opened.add(channel)
                data = data[2:]
            if data and channel != _FORWARDED:
                raise ConnectionError(data.decode(errors="replace"))
            if data:
                return data
        return b""

    def write(self, data: bytes) -> None:
        _send(self._socket, _FORWARDED, data)

    def close(self) -> None:
        self._socket.close()


def output_of(api: Api, pod: str, argv: Sequence[str], stdin: bytes = b"") -> bytes:
    """For the short scripts of a pod's start."""
    with contextlib.closing(ExecStream(api, pod, argv)) as stream:
        stream.write(stdin)
        return read_all(stream, time.monotonic() + _SCRIPT_SECONDS)


def read_all(stream: Stream, deadline: float) -> bytes:
    output = bytearray()
    while len(output) <= REPLY_BYTES:
        if not (data := stream.read(max(deadline - time.monotonic(), 0))):
            break
        output += data
    return bytes(output)


def _send(socket: WebSocket, channel: bytes, data: bytes) -> None:
    for start in range(0, len(data), _MESSAGE_BYTES):
        socket.send(channel + data[start : start + _MESSAGE_BYTES])
