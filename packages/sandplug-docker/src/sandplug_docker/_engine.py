"""Requests to the Docker Engine API."""

from __future__ import annotations

import contextlib
import email.utils
import http.client
import json
import os
import re
import socket
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import urlencode

from sandplug import AuthError, ProviderError

from ._address import Address
from ._dialing import dial, explain

MAX_OUTPUT_BYTES = 16 * 2**20
_NEWEST_VERSION = (1, 47)
# Engines take Ctrl-P, Ctrl-Q in the input as a wish to detach. That cannot be turned off, only
# moved to keys that nobody types. The first of them, if it comes alone, waits for the next byte.
_DETACH_KEYS = ",".join(["ctrl-^", "ctrl-_", "ctrl-]"] * 4)
_FRAME_HEADER = struct.Struct(">BxxxI")


class EngineError(ProviderError):
    """The engine answered with an error."""

    def __init__(self, message: str, status: int = 500) -> None:
        super().__init__(message, retryable=status in (408, 429, 502, 503, 504))
        self.status = status


@dataclass(frozen=True)
class Place:
    """Where a program starts, as whom, and with which variables beside the image's."""

    container: str
    user: str
    env: Mapping[str, str] = field(default_factory=dict)


class Engine:
    """`sb.native`. Each request has a connection of its own, so threads and forks share nothing."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.is_podman = False  # Known after the first request.
        self._clock_offset = 0.0
        self._prefix: str | None = None

    def __repr__(self) -> str:
        return f"<Engine {self.address.url}>"

    def now(self) -> float:
        """The time on the engine's machine, to about a second."""
        return time.time() + self._clock_offset

    def call(
        self, method: str, path: str, body: object = None, /, timeout: float = 120, **query: object
    ) -> Any:
        """Send JSON, or bytes as a tar archive, and return the JSON of the reply, if any."""
        with self.open(method, path, body, query=query, timeout=timeout) as response:
            data = response.read()
        try:
            return json.loads(data) if data.strip() else None
        except ValueError:
            raise ProviderError(f"{self.address.url} does not answer as a Docker engine.") from None

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 120,
        archive: IO[bytes] | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """A reply to read as it comes. `archive` is a file to send in place of `body`."""
        target = f"{path}?{urlencode(query)}" if query else path
        extra = dict(headers or {})
        if archive:
            body, extra["Content-Length"] = b"", str(archive.seek(0, os.SEEK_END))
            archive.seek(0)
        request = self._request(method, self._versioned(target, timeout), body, extra)
        with self._translating(), contextlib.closing(dial(self.address, timeout)) as stream:
            stream.sendall(request)
            while archive and (piece := archive.read(2**20)):
                stream.sendall(piece)
            with http.client.HTTPResponse(stream, method=method) as response:
                self._check(response)
                yield response

    def start(
        self,
        place: Place,
        argv: Sequence[str],
        *,
        stdin: bool,
        tty: bool = False,
        timeout: float = 120,
    ) -> tuple[str, socket.socket]:
        """Start a program, and give the exec's id and a connection for the caller to close.

        That takes the program's input and gives its output: for `Frames`, or raw on a terminal.
        """
        spec = {"Cmd": argv, "User": place.user, "Tty": tty, "DetachKeys": _DETACH_KEYS}
        spec |= {"Env": [f"{name}={value}" for name, value in place.env.items()]}
        spec |= {"AttachStdin": stdin, "AttachStdout": True, "AttachStderr": True}
        path = f"/containers/{place.container}/exec"
        session = self.call("POST", path, spec, timeout=timeout)["Id"]
        upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
        body = {"Detach": False, "Tty": tty}
        target = self._versioned(f"/exec/{session}/start", timeout)
        request = self._request("POST", target, body, upgrade)
        with self._translating(), contextlib.ExitStack() as on_failure:
            stream = dial(self.address, timeout)
            on_failure.callback(stream.close)
            stream.sendall(request)
            with http.client.HTTPResponse(stream) as response:
                # A buffer would swallow the output that follows the headers.
                response.fp.close()
                response.fp = stream.makefile("rb", 0)  # type: ignore[assignment]
                self._check(response)
            on_failure.pop_all()
        return session, stream

    def output_of(
        self,
        place: Place,
        argv: Sequence[str],
        stdin: bytes = b"",
        timeout: float = 120,
    ) -> bytes:
        """What a program prints, or else what it complains of. All input is sent first."""
        frames, output = Frames(), bytearray()
        _, stream = self.start(place, argv, stdin=bool(stdin), timeout=timeout)
        with self._translating(), contextlib.closing(stream):
            if stdin:
                stream.sendall(stdin)
            while len(output) <= MAX_OUTPUT_BYTES and (data := stream.recv(2**18)):
                output += frames.feed(data)
        return bytes(output) or frames.complaint

    def _versioned(self, target: str, timeout: float) -> str:
        """In the newest version that both sides know. No one version suits every engine."""
        if re.match(r"/(_ping|v\d)", target):
            return target
        if self._prefix is None:
            with self.open("GET", "/_ping", timeout=timeout) as response:
                theirs = re.fullmatch(r"(\d+)\.(\d+)", response.headers.get("Api-Version", ""))
                self.is_podman = "Libpod-Api-Version" in response.headers
            shared = theirs and min(_NEWEST_VERSION, (int(theirs[1]), int(theirs[2])))
            self._prefix = f"/v{shared[0]}.{shared[1]}" if shared else ""
        return self._prefix + target

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            raise explain(self.address, error) from error

    def _request(self, method: str, target: str, body: object, extra: Mapping[str, str]) -> bytes:
        if isinstance(body, bytes):
            data, kind = body, "application/x-tar"
        else:
            data, kind = b"" if body is None else json.dumps(body).encode(), "application/json"
        address = self.address
        name = f"[{address.target}]" if ":" in address.target else address.target
        host = f"{name}:{address.port}" if address.scheme == "tcp" else "docker"
        headers = {"Host": host, "Content-Type": kind, "Content-Length": len(data), **extra}
        lines = [f"{method} {target} HTTP/1.1", *(f"{key}: {headers[key]}" for key in headers)]
        return "\r\n".join([*lines, "", ""]).encode() + data

    def _check(self, response: http.client.HTTPResponse) -> None:
        response.begin()
        if date := email.utils.parsedate_tz(response.headers.get("Date", "")):
            offset = email.utils.mktime_tz(date) + 0.5 - time.time()
            self._clock_offset = offset if abs(offset) > 2 else 0.0
        if response.status < 300 or response.status == 304:
            return
        said = response.read(65536).decode(errors="replace")
        with contextlib.suppress(ValueError, LookupError, TypeError):
            said = str(json.loads(said)["message"])
        said = said.strip()[:1000].rstrip(".") or f"HTTP {response.status}"
        if "HTTP request to an HTTPS server" in said:
            raise AuthError(f"{self.address.url} wants TLS. Set cert_path, or DOCKER_TLS_VERIFY=1.")
        if response.status == 401:
            raise AuthError(f"The Docker engine at {self.address.url} refused us: {said}.")
        raise EngineError(f"The Docker engine says: {said}.", response.status)


def describe(engine: Engine, path: str) -> dict[str, Any] | None:
    """The engine's record of the container or image at `path`, if it has one."""
    try:
        found: dict[str, Any] = engine.call("GET", f"{path}/json")
    except EngineError as error:
        if error.status != 404:
            raise
        return None
    return found


class Frames:
    """Takes apart the stream in which the engine interleaves a program's two outputs."""

    def __init__(self) -> None:
        self.complaint = b""
        self._pending = bytearray()
        self._kind = self._left = 0

    def feed(self, data: bytes) -> bytes:
        """Returns standard output. The start of all else is kept as `complaint`."""
        pending, output = self._pending, bytearray()
        pending += data
        while pending and (self._left or len(pending) >= _FRAME_HEADER.size):
            if not self._left:
                self._kind, self._left = _FRAME_HEADER.unpack_from(pending)
                del pending[: _FRAME_HEADER.size]
            piece = pending[: self._left]
            del pending[: self._left]
            self._left -= len(piece)
            if self._kind == 1:
                output += piece
            else:
                self.complaint = (self.complaint + piece)[:1000]
        return bytes(output)
