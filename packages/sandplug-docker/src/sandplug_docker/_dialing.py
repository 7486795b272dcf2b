"""Opens a stream of bytes to the engine."""

from __future__ import annotations

import socket
import ssl
import time
from io import FileIO
from typing import Any, cast

from sandplug import AuthError, ProviderError, SandboxError, UnsupportedError

from ._address import Address
from ._ssh import SshConnection

_CONNECT_SECONDS = 15.0


def dial(address: Address, timeout: float) -> socket.socket:
    try:
        if address.scheme == "npipe":
            return cast(socket.socket, _Pipe(address.target))
        if address.scheme == "ssh":
            stream: socket.socket = SshConnection(address.target)
        else:
            stream = _unix(address.target) if address.scheme == "unix" else _tcp(address)
    except OSError as error:
        raise explain(address, error) from error
    stream.settimeout(timeout)
    return stream


def explain(address: Address, error: Exception) -> SandboxError:
    engine = f"The Docker engine at {address.url}"
    if isinstance(error, PermissionError):
        return AuthError(
            f"{engine} is closed to this user. Join the group that owns its socket, or use a "
            "rootless engine."
        )
    if isinstance(error, ssl.SSLCertVerificationError) or "ALERT" in str(error):
        return AuthError(f"{engine} failed the TLS check: {error}. Check DOCKER_CERT_PATH.")
    if isinstance(error, FileNotFoundError | ConnectionRefusedError):
        return ProviderError(f"{engine} is not running. Start it, or set DOCKER_HOST.")
    return ProviderError(f"{engine} did not answer: {error!r}", retryable=True)


def _unix(path: str) -> socket.socket:
    if not hasattr(socket, "AF_UNIX"):
        raise UnsupportedError("This system has no Unix sockets. Use an npipe:// or tcp:// engine.")
    stream = socket.socket(socket.AF_UNIX)
    try:
        stream.settimeout(_CONNECT_SECONDS)
        stream.connect(path)
    except BaseException:
        stream.close()
        raise
    return stream


def _tcp(address: Address) -> socket.socket:
    stream = socket.create_connection((address.target, address.port), _CONNECT_SECONDS)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if address.tls:
        return address.tls.wrap_socket(stream, server_hostname=address.target)
    return stream


class _Pipe:
    """A Windows named pipe, with as much of a socket's interface as requests use.

    It has no timeout, and cannot be read and written at once.
    """

    def __init__(self, path: str) -> None:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while True:
            try:
                self._file = FileIO(path, "r+")
                return
            except OSError as error:
                # Windows reports a pipe that is busy with another client as EINVAL.
                if type(error) is not OSError or time.monotonic() > deadline:
                    raise
            time.sleep(0.01)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest[:65536]) :]

    def recv(self, count: int) -> bytes:
        return self._file.read(count)

    def makefile(self, mode: str, buffering: int = -1) -> Any:
        return open(self._file.fileno(), mode, buffering, closefd=False)

    def close(self) -> None:
        self._file.close()
