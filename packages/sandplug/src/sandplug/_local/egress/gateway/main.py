"""The gateway on the sandbox's own machine. It reads two lines of JSON, the plan and the sandbox.

On its control socket it takes one byte: `d` for the denied hosts as JSON, or `s` to stop.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup

from . import linking, serving
from .connections import Policy
from .names import Names
from .refusals import Opening
from .rules import GATEWAY_ADDRESS, SANDBOX_ADDRESS
from .serving import say, whenever_readable
from .streams import Socket

_PACKETS_AT_ONCE = 1024


class Control:
    """The control socket, and its folder if that had to be made."""

    def __init__(self, folder: str, name: str) -> None:
        self._path = f"{folder}/{name}"
        self._owns_folder = not os.path.exists(folder)
        if self._owns_folder:
            os.mkdir(folder, 0o700)
        self.listener = socket.socket(socket.AF_UNIX)
        os.umask(0o177)
        os.chdir(folder)  # A socket's address has room for about 100 bytes.
        self.listener.bind(name)
        os.chdir("/")
        self.listener.listen(128)
        self.listener.setblocking(False)

    def end(self) -> None:
        """End the process, which closes every connection."""
        if self._owns_folder:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
                os.rmdir(os.path.dirname(self._path))
        os._exit(0)


class Gateway:
    def __init__(
        self, policy: Policy, sockets: linking.Sockets, tasks: TaskGroup, end: Callable[[], None]
    ) -> None:
        self._end = end
        self._policy = policy
        self._sockets = sockets
        self._tasks = tasks
        self._names = Names(policy.rules)
        self._acceptor = serving.Acceptor(policy, tasks, self._host_of)
        addresses = [each.getsockname() for each in sockets.listeners]
        self._ports = {port for address, port in addresses if address == "0.0.0.0"}

    def start(self, control: socket.socket) -> None:
        self._tasks.start_soon(whenever_readable, self._sockets.dns, self._answer_query)
        self._tasks.start_soon(whenever_readable, self._sockets.openings, self._judge_openings)
        self._tasks.start_soon(whenever_readable, control, lambda: self._accept_control(control))
        for listener in self._sockets.listeners:
            self._acceptor.add(listener)

    def _answer_query(self) -> None:
        query, sender = self._sockets.dns.recvfrom(512)
        if answer := self._names.answer(query):
            self._sockets.dns.sendto(answer, sender)

    def _judge_openings(self) -> None:
        for _ in range(_PACKETS_AT_ONCE):
            opening = Opening.parse(self._sockets.openings.recv(128))
            if opening and not self._admits(opening):
                self._sockets.icmp.sendto(opening.refusal(), (SANDBOX_ADDRESS, 0))

    def _admits(self, opening: Opening) -> bool:
        """This only explains: a packet that is not admitted has nowhere to go in any case."""
        if not opening.is_tcp:
            return (opening.address, opening.port) == (GATEWAY_ADDRESS, 53)
        if not (host := self._names.host_at(opening.address)):
            return False
        if not self._policy.rules.allows(host, opening.port):
            self._policy.denied.add(host, opening.port)
            return False
        if opening.port not in self._ports and self._sockets.spares:
            listener = linking.listen(self._sockets.spares.pop(), "0.0.0.0", opening.port)
            self._ports.add(opening.port)
            self._acceptor.add(listener)
        return opening.port in self._ports

    async def _host_of(self, client: Socket) -> str | None:
        return self._names.host_at(client.raw.getsockname()[0])

    def _accept_control(self, control: socket.socket) -> None:
        self._tasks.start_soon(self._answer_control, control.accept()[0])

    async def _answer_control(self, asker: socket.socket) -> None:
        with asker, contextlib.suppress(OSError):
            await anyio.wait_readable(asker)
            if asker.recv(1) == b"s":
                self._end()
            with contextlib.suppress(OSError):
                self._judge_openings()  # The kernel may have refused one before we saw it.
            answer = json.dumps(self._policy.denied.listed()).encode()
            await anyio.to_thread.run_sync(asker.sendall, answer)


async def _serve(policy: Policy, sockets: linking.Sockets, control: Control, sandbox: int) -> None:
    async with anyio.create_task_group() as tasks:
        Gateway(policy, sockets, tasks, control.end).start(control.listener)
        serving.report_ready()
        await anyio.wait_readable(sandbox)
        control.end()


def _make_policy(plan: dict[str, Any]) -> Policy:
    if plan["hidden"]:
        from .authority import Authority

        authority = Authority()
        say({"authority": authority.certificate})
    policy = Policy(plan, lambda host: authority.issue(host))
    if policy.secrets or any(url.lower().startswith("https:") for url in plan["proxies"].values()):
        # Read before any command runs: the file may lie in a folder that the sandbox can write to.
        policy.dialer.load_trust()
    return policy


def _hear() -> dict[str, Any]:
    message: dict[str, Any] | None = json.loads(sys.stdin.readline() or "null")
    return message or sys.exit()


def main() -> None:
    serving.prepare_process()
    plan = _hear()
    if plan["keep"]:
        serving.leave_parent()
    policy = _make_policy(plan)
    sandbox = _hear()
    try:
        ended = linking.open_process(sandbox["init"])
        sockets = linking.link(sandbox["init"], policy.rules, policy.served)
        control = Control(sandbox["folder"], sandbox["socket"])
    except (OSError, linking.Unsupported) as error:
        say({"unsupported": str(error)})
    else:
        anyio.run(_serve, policy, sockets, control, ended)
