"""The gateway. It reads two lines of JSON, the plan and then the sandbox, and answers each.

On its control socket it takes one byte: `d` for the denied hosts as JSON, or `s` to stop.
"""

from __future__ import annotations

import contextlib
import json
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from . import linking
from .connections import Connection, Policy
from .dialing import Dialer
from .hiding import Secret
from .names import Names
from .refusals import DeniedHosts, Opening
from .rules import GATEWAY_ADDRESS, SANDBOX_ADDRESS, Rules
from .streams import Socket

_MOST_CONNECTIONS = 1024
_MOST_DESCRIPTORS = 8192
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
        self._places = anyio.Semaphore(_MOST_CONNECTIONS)
        addresses = [each.getsockname() for each in sockets.listeners]
        self._ports = {port for address, port in addresses if address == "0.0.0.0"}

    def start(self, control: socket.socket) -> None:
        self._tasks.start_soon(_whenever_readable, self._sockets.dns, self._answer_query)
        self._tasks.start_soon(_whenever_readable, self._sockets.openings, self._judge_openings)
        self._tasks.start_soon(_whenever_readable, control, lambda: self._accept_control(control))
        for listener in self._sockets.listeners:
            self._tasks.start_soon(self._accept, listener)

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
            self._tasks.start_soon(self._accept, listener)
        return opening.port in self._ports

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await anyio.wait_readable(listener)
            await self._places.acquire()  # The rest wait in the kernel's queue.
            try:
                self._tasks.start_soon(self._serve, Socket(listener.accept()[0]))
            except OSError:
                self._places.release()
                await anyio.sleep(0.01)  # No descriptor may be left.

    async def _serve(self, client: Socket) -> None:
        try:
            address, port = client.raw.getsockname()
            if not (host := self._names.host_at(address)):
                raise ConnectionRefusedError
            await Connection(self._policy, client, host, port).serve()
        except Exception:  # Whatever the sandbox or a server sends ends only this connection.
            client.reset()
        finally:
            client.raw.close()
            self._places.release()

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


async def _whenever_readable(source: socket.socket, handle: Callable[[], None]) -> None:
    while True:
        await anyio.wait_readable(source)
        with contextlib.suppress(OSError):
            handle()
        await checkpoint()


async def _serve(policy: Policy, sockets: linking.Sockets, control: Control, sandbox: int) -> None:
    async with anyio.create_task_group() as tasks:
        Gateway(policy, sockets, tasks, control.end).start(control.listener)
        _say({})
        with open(os.devnull, "r+") as null:
            for descriptor in (0, 1, 2):
                os.dup2(null.fileno(), descriptor)
        await anyio.wait_readable(sandbox)
        control.end()


def _make_policy(plan: dict[str, Any]) -> Policy:
    rules, denied, authority = Rules(plan["network"]), DeniedHosts(), None
    dialer = Dialer(rules, denied, plan["proxies"])
    secrets = [
        Secret(stand_in.encode(), value.encode(), Rules(hosts))
        for stand_in, value, hosts in plan["hidden"]
    ]
    if secrets:
        from .authority import Authority

        authority = Authority()
        _say({"authority": authority.certificate})
    if secrets or any(url.lower().startswith("https:") for url in plan["proxies"].values()):
        # Read before any command runs: the file may lie in a folder that the sandbox can write to.
        dialer.load_trust()
    return Policy(rules, secrets, authority, dialer, denied)


def _say(message: dict[str, str]) -> None:
    print(json.dumps(message), flush=True)


def _hear() -> dict[str, Any]:
    message: dict[str, Any] | None = json.loads(sys.stdin.readline() or "null")
    return message or sys.exit()


def main() -> None:
    linking.hide_memory()
    # These are inherited from the caller.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    limit = _MOST_DESCRIPTORS if most < 0 else min(most, _MOST_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
    plan = _hear()
    if plan["keep"]:
        if os.fork():  # It must not be left as the child of a creator that it outlives.
            os._exit(0)
        os.setsid()
    policy = _make_policy(plan)
    sandbox = _hear()
    entries = policy.rules.entries
    if policy.rules.is_open:
        entries = [entry for each in policy.secrets for entry in each.hosts.entries]
    try:
        ended = linking.open_process(sandbox["init"])
        sockets = linking.link(sandbox["init"], policy.rules, entries)
        control = Control(sandbox["folder"], sandbox["socket"])
    except (OSError, linking.Unsupported) as error:
        _say({"unsupported": str(error)})
    else:
        anyio.run(_serve, policy, sockets, control, ended)
