"""The gateway on a host of its own, such as a pod, which is all that the sandbox can reach.

It has no privileges and one address, which it gives for every allowed name. So a connection's
host is the only one that has its port, or else the one that its TLS hello or first request names.
"""

from __future__ import annotations

import contextlib
import socket
from ipaddress import IPv4Address
from typing import Any

import anyio
from anyio.abc import TaskGroup

from . import greetings, linking, names, serving
from .connections import Policy
from .rules import WEB_PORTS, as_name
from .streams import Socket

_CLAIM_SECONDS, _WEB_CLAIM_SECONDS = 5, 120
_MOST_LOOKUPS = 256
_DNS_PORT = 53


class Gateway:
    """Serves the sandbox at the address `sandbox` alone: a neighbour could use its secrets."""

    def __init__(self, policy: Policy, own: str, sandbox: str) -> None:
        self._policy = policy
        self._own = IPv4Address(own)
        self._sandbox = sandbox
        self._named = [each for each in policy.served if isinstance(each.host, str)]
        ports = {_DNS_PORT, *(port for each in self._named for port in each.ports)}
        self._listeners = [linking.listen(socket.socket(), own, port) for port in ports]
        self._dns = socket.socket(type=socket.SOCK_DGRAM)
        self._dns.bind((own, _DNS_PORT))
        self._lookups = 0
        for each in (self._dns, *self._listeners):
            each.setblocking(False)

    async def serve(self) -> None:
        async with anyio.create_task_group() as tasks:
            acceptor = serving.Acceptor(self._policy, tasks, self._host_of)
            for listener in self._listeners:
                acceptor.add(listener)
            serving.report_ready()
            await serving.whenever_readable(self._dns, lambda: self._take_query(tasks))

    def _take_query(self, tasks: TaskGroup) -> None:
        query, sender = self._dns.recvfrom(512)
        if sender[0] == self._sandbox and self._lookups < _MOST_LOOKUPS:
            self._lookups += 1
            tasks.start_soon(self._answer, query, sender)

    async def _answer(self, query: bytes, sender: tuple[str, int]) -> None:
        answer = await anyio.to_thread.run_sync(names.answer, query, self._address_for)
        self._lookups -= 1
        if answer:
            with contextlib.suppress(OSError):
                self._dns.sendto(answer, sender)

    def _address_for(self, name: str) -> IPv4Address | None:
        if any(each.matches(name) for each in self._named):
            return self._own
        if self._policy.rules.is_open:  # Only then may a query leave.
            with contextlib.suppress(OSError):
                return IPv4Address(socket.gethostbyname(name))
        return None

    async def _host_of(self, client: Socket) -> str | None:
        port = client.raw.getsockname()[1]
        hosts = {str(each.host) for each in self._named if port in each.ports}
        if client.raw.getpeername()[0] != self._sandbox:
            return None
        if not hosts:  # A check that the way here is open, which a reset might fail.
            await client.finish()
            return None
        if len(hosts) == 1 and not (only := min(hosts)).startswith("*"):
            return only
        with anyio.move_on_after(_WEB_CLAIM_SECONDS if port in WEB_PORTS else _CLAIM_SECONDS):
            client.unread = await client.receive()
        protocol = greetings.protocol_of(client.unread, port) if client.unread else "all"
        if protocol == "all":
            # A guess could hand one host the password that was meant for another.
            await client.send(b"sandplug: port %d is listed for several hosts\r\n" % port)
            await client.finish()
            return None
        ask = greetings.server_name if protocol == "https" else greetings.request_host
        return as_name(await ask(client) or "")


def main(plan: dict[str, Any]) -> None:
    """`plan` also has both addresses, the `roots` to trust, and the `issued` certificates."""

    def issue(host: str) -> str:
        issued: dict[str, str] = plan["issued"]
        return issued.get(host) or issued["*." + host.partition(".")[2]]

    serving.prepare_process()
    policy = Policy(plan, issue)
    if policy.secrets:
        policy.dialer.load_trust(plan["roots"])
    gateway = Gateway(policy, plan["own"], plan["sandbox"])
    serving.leave_parent()
    anyio.run(gateway.serve)
