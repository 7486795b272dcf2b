"""Opens the host's connection for an allowed one: directly, or through the caller's proxy."""

from __future__ import annotations

import base64
import contextlib
import os
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Literal
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream

from .refusals import DeniedHosts, Refused
from .rules import Address, Rules, as_address, is_loopback, split_port
from .streams import BROKEN, Socket, start_tls

Protocol = Literal["http", "https", "all"]
"""What the sandbox speaks, named as in the proxy variables. `all` is anything else."""

_CONNECT_SECONDS = 10
_HANDSHAKE_SECONDS = 30


@dataclass(frozen=True)
class Upstream:
    """`proxy_headers` is set if this leads to a proxy that takes plain HTTP requests itself."""

    stream: ByteStream
    proxy_headers: list[tuple[bytes, bytes]] | None = None


class Dialer:
    """Each method raises `Refused`, with a message for whoever reads the sandbox's output."""

    def __init__(self, rules: Rules, denied: DeniedHosts, proxies: Mapping[str, str]) -> None:
        self._rules = rules
        self._denied = denied
        self._proxies = proxies
        self._trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._trust.set_alpn_protocols(["http/1.1"])

    def load_trust(self, roots: str | None = None) -> None:
        """Trust these, or else this machine's. Until then none is, and most gateways need none."""
        if roots:
            self._trust.load_verify_locations(cadata=roots)
        else:
            self._trust.load_default_certs()

    def proxy_for(self, host: str, port: int, protocol: Protocol) -> SplitResult | None:
        url = self._proxies.get(protocol) or self._proxies.get("all")
        if not url or is_loopback(host):
            return None
        exceptions = self._proxies.get("no", "").replace(",", " ").lower().split()
        return None if any(_excepts(each, host, port) for each in exceptions) else urlsplit(url)

    async def dial(self, host: str, port: int, protocol: Protocol) -> Upstream:
        proxy = self.proxy_for(host, port, protocol)
        found = await _resolve(host)
        addresses = [
            each for each in found if self._rules.may_dial(host, port, each, is_own=_is_own(each))
        ]
        # A proxy makes its own choice among the addresses, and may know names that we do not.
        if found and (not addresses or (proxy and addresses != found)):
            self._denied.add(host, port)
            raise Refused(f"{host} leads to an address that this sandbox may not reach")
        if not proxy:
            return Upstream(await _connect(host, addresses, port))
        stream = await self._reach(proxy)
        if protocol == "http":
            return Upstream(stream, _login(proxy))
        try:
            await _open_tunnel(stream, f"{host}:{port}".encode(), _login(proxy))
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise
        return Upstream(stream)

    async def dial_verified(self, host: str, port: int) -> Upstream:
        return Upstream(await self._secure((await self.dial(host, port, "https")).stream, host))

    async def _reach(self, proxy: SplitResult) -> ByteStream:
        host, is_tls = proxy.hostname or "", proxy.scheme == "https"
        port = proxy.port or (443 if is_tls else 80)
        stream = await _connect("the proxy", await _resolve(host), port)
        return await self._secure(stream, host) if is_tls else stream

    async def _secure(self, stream: ByteStream, host: str) -> ByteStream:
        try:
            with anyio.fail_after(_HANDSHAKE_SECONDS):
                return await start_tls(stream, self._trust, host)
        except BaseException as error:
            await anyio.aclose_forcefully(stream)
            if isinstance(error, ssl.SSLCertVerificationError):
                reason = error.verify_message.rstrip(".")
                raise Refused(f"the certificate of {host} is not trusted: {reason}", 502) from None
            if isinstance(error, BROKEN):
                raise Refused(f"the TLS handshake with {host} failed", 502) from None
            raise


async def _resolve(host: str) -> list[Address]:
    """Once for each connection. Only what this returns is checked, and only that is dialled."""
    if address := as_address(host):
        return [address]
    try:
        found = await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError:  # Not every resolver knows that all of .localhost is this machine.
        return [ip_address("127.0.0.1")] if is_loopback(host) else []
    addresses = dict.fromkeys(ip_address(each[4][0]) for each in found)
    # IPv6 is more often broken, and a dead address costs its whole timeout.
    return sorted(addresses, key=lambda each: each.version)


async def _connect(name: str, addresses: list[Address], port: int) -> Socket:
    failures = []
    for address in addresses:
        try:
            with contextlib.ExitStack() as on_failure, anyio.fail_after(_CONNECT_SECONDS):
                stream = Socket(on_failure.enter_context(socket.socket(_family(address))))
                with contextlib.suppress(BlockingIOError):
                    stream.raw.connect((str(address), port))
                await anyio.wait_writable(stream.raw)
                if code := stream.raw.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise OSError(code, os.strerror(code))
                on_failure.pop_all()
                return stream
        except OSError as error:
            failures.append(error.strerror or "it does not answer")
    reason = failures[0] if failures else "the name does not resolve"
    raise Refused(f"cannot connect to {name} on port {port}: {reason}", 502)


async def _open_tunnel(proxy: ByteStream, target: bytes, login: list[tuple[bytes, bytes]]) -> None:
    http = h11.Connection(h11.CLIENT)
    request = h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *login])
    try:
        with anyio.fail_after(_HANDSHAKE_SECONDS):
            await proxy.send(http.send(request) + http.send(h11.EndOfMessage()))
            while not isinstance(event := http.next_event(), h11.Response):
                # By the byte, as what follows the answer is the server's.
                http.receive_data(await proxy.receive(1))
    except (*BROKEN, h11.ProtocolError):
        raise Refused("the proxy gave no proper answer", 502) from None
    if not 200 <= event.status_code < 300:
        raise Refused(f"the proxy answered {event.status_code} for {target.decode()}", 502)


def _login(proxy: SplitResult) -> list[tuple[bytes, bytes]]:
    if proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


def _excepts(exception: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers the host."""
    pattern, only_port = split_port(exception)
    if only_port not in (None, port):
        return False
    if address := as_address(host):
        with contextlib.suppress(ValueError):
            return address in ip_network(pattern, strict=False)
    return pattern == "*" or f".{host}".endswith("." + pattern.lstrip("*").strip("."))


def _is_own(address: Address) -> bool:
    """Connecting a datagram socket sends nothing. It only chooses the address to send from."""
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), 9))
            return ip_address(probe.getsockname()[0]) == address
    except OSError:
        return False


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6
