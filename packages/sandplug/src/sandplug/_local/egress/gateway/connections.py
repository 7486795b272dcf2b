"""Decides what happens to each connection that the sandbox makes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import anyio
from anyio.abc import ByteStream

from . import greetings, streams
from .dialing import Dialer, Protocol, Upstream
from .exchanges import Exchanges
from .hiding import Hiding, Secret
from .refusals import DeniedHosts, Refused
from .rules import WEB_PORTS, Entry, Rules, as_address, as_name, split_port
from .streams import BROKEN, Socket, server_context

_CLIENT_FIRST_SECONDS = 0.05  # Then the server may be one that speaks first, as in SMTP or MySQL.
_EXPLAIN_SECONDS = 2
_GREETING_SECONDS = 120


class Policy:
    """What all connections share.

    Args:
        plan: The `network` option, the `hidden` variables and the `proxies`.
        issue: Gives the certificate and key with which to stand in for a hidden variable's host.
    """

    def __init__(self, plan: Mapping[str, Any], issue: Callable[[str], str]) -> None:
        self.rules = Rules(plan["network"])
        self.denied = DeniedHosts()
        self.dialer = Dialer(self.rules, self.denied, plan["proxies"])
        self.secrets = [
            Secret(stand_in.encode(), value.encode(), Rules(hosts))
            for stand_in, value, hosts in plan["hidden"]
        ]
        # A wildcard has any number of names.
        self.context_for = functools.lru_cache(256)(lambda host: server_context(issue(host)))

    @property
    def served(self) -> list[Entry]:
        """The entries whose ports are listened on from the start."""
        if self.rules.is_open:
            return [entry for each in self.secrets for entry in each.hosts.entries]
        return self.rules.entries


class Connection:
    """One connection from the sandbox, to `host`: a name or an address."""

    def __init__(self, policy: Policy, client: Socket, host: str, port: int) -> None:
        self._policy = policy
        self._client = client
        self._host = host
        self._port = port
        self._is_loopback = host == "127.0.0.1"
        self._early: Upstream | None = None

    async def serve(self) -> None:
        """Returns at a proper end. After an error, the caller has to reset the connection."""
        rules = self._policy.rules
        if self._is_loopback and not rules.allows(self._host, self._port):
            self._host = "localhost"  # It is listened on for a name.
        elif not rules.allows(self._host, self._port):
            raise self._deny(self._host)
        try:
            protocol = await self._await_greeting()
            if protocol == "https":
                await self._serve_tls()
            elif protocol == "http":
                await self._serve_http(self._client, functools.partial(self._dial, "http"), ())
            else:
                await self._tunnel("all")
        finally:
            if self._early:
                await anyio.aclose_forcefully(self._early.stream)
        await self._client.finish()

    async def _await_greeting(self) -> Protocol:
        client = self._client
        is_web = self._port in WEB_PORTS
        with anyio.move_on_after(_GREETING_SECONDS if is_web else _CLIENT_FIRST_SECONDS):
            await self._peek()
        if not (client.unread or is_web):
            try:
                self._early = await self._dial("all")
            except Refused:
                with anyio.fail_after(_EXPLAIN_SECONDS):  # A slow HTTP client can be told why.
                    await self._peek()
            else:
                await self._await_either(self._early.stream)
        if is_web and not client.unread:
            raise Refused("the client said nothing")
        return greetings.protocol_of(client.unread, self._port) if client.unread else "all"

    async def _await_either(self, server: ByteStream) -> None:
        async def hear_client() -> None:
            await self._peek()
            either.cancel_scope.cancel()

        greeting = b""
        async with anyio.create_task_group() as either:
            either.start_soon(hear_client)
            with contextlib.suppress(anyio.EndOfStream):
                greeting = await server.receive()
            either.cancel_scope.cancel()
        await self._client.send(greeting)

    async def _peek(self) -> None:
        with contextlib.suppress(anyio.EndOfStream):
            self._client.unread = await self._client.receive()

    async def _serve_tls(self) -> None:
        if (name := await greetings.server_name(self._client)) is not None:
            self._check_claim(name)
        sent = [each for each in self._policy.secrets if each.hosts.allows(self._host, self._port)]
        if not sent:
            await self._tunnel("https")
            return
        await self._drop_early()
        with anyio.fail_after(_GREETING_SECONDS):
            context = self._policy.context_for(self._host)
            client = await streams.start_tls(self._client, context, None)
        dial = functools.partial(self._policy.dialer.dial_verified, self._host, self._port)
        await self._serve_http(client, dial, sent)
        with anyio.move_on_after(_EXPLAIN_SECONDS), contextlib.suppress(*BROKEN):
            await client.unwrap()

    async def _serve_http(
        self, client: ByteStream, dial: Callable[[], Awaitable[Upstream]], sent: Sequence[Secret]
    ) -> None:
        secrets = self._policy.secrets
        # A host that was given a value over HTTPS could repeat it over plain HTTP. On loopback
        # the name is not known yet.
        may_know = any(self._is_loopback or each.hosts.allows(self._host) for each in secrets)
        await Exchanges(
            client,
            f"{self._host}:{self._port}",
            check_host=functools.partial(self._check_host, strictly=bool(sent)),
            dial=dial,
            hiding=Hiding(sent, secrets) if may_know else None,
        ).serve()

    async def _tunnel(self, protocol: Protocol) -> None:
        server = (await self._dial(protocol)).stream
        try:
            await streams.join(self._client, server)
        except BaseException:
            if isinstance(server, Socket):
                server.reset()
            raise
        finally:
            await anyio.aclose_forcefully(server)

    async def _dial(self, protocol: Protocol) -> Upstream:
        dialer, host, port = self._policy.dialer, self._host, self._port
        if not self._policy.rules.allows(host, port):
            raise self._deny(host)
        if self._early and (protocol == "all" or not dialer.proxy_for(host, port, protocol)):
            early, self._early = self._early, None
            return early
        await self._drop_early()
        return await dialer.dial(host, port, protocol)

    async def _drop_early(self) -> None:
        early, self._early = self._early, None
        if early:
            await anyio.aclose_forcefully(early.stream)

    def _check_host(self, authority: str, *, strictly: bool) -> None:
        name, port = split_port(authority)
        if not strictly:
            self._check_claim(name)
        elif as_name(name) != self._host or port not in (None, self._port):
            raise self._mismatch(name)

    def _check_claim(self, claimed: str) -> None:
        """A server that fronts many hosts goes by the name in the hello or the request."""
        name, rules = as_name(claimed), self._policy.rules
        if self._is_loopback and name and f".{name}".endswith(".localhost"):
            # All of these names share one address, so only the claim tells them apart.
            self._host = name if rules.allows(name, self._port) else self._host
        # Whoever lists an address allows all that is served there.
        if name != self._host and not (as_address(self._host) or rules.is_open):
            raise self._mismatch(claimed)

    def _mismatch(self, claimed: str) -> Refused:
        if (name := as_name(claimed)) and not self._policy.rules.allows(name, self._port):
            return self._deny(name)
        return Refused(f"the request names another host than {self._host}, which was dialled")

    def _deny(self, host: str) -> Refused:
        self._policy.denied.add(host, self._port)
        return Refused(f"this sandbox's network does not allow {host} on port {self._port}")
