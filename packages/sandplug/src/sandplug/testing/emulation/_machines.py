"""An emulator's sandboxes."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ..._errors import SandboxGoneError
from ..._lifecycle.opening import open_sandbox
from ..._local import snapshots, state
from ..._local.keeper.removing import remove_tree
from ..._sandbox import Sandbox
from ._processes import MachineProcess

_FOREVER = 30 * 86400
_KEPT_PROCESSES = 200


class Machine:
    """One emulated sandbox.

    Attributes:
        sandbox: The `local` sandbox behind it, for files, ports and `run_code`.
        data: Whatever the emulator records about it.
        processes: The latest ones, by the id that `start` was given.
        surroundings: Its `egress`, `volumes` and `user`, for the machine that replaces it.
    """

    def __init__(
        self, machine_id: str, sandbox: Sandbox, env: Mapping[str, str], ttl: float
    ) -> None:
        self.id = machine_id
        self.sandbox = sandbox
        self.env = dict(env)
        self.data: dict[str, Any] = {}
        self.processes: dict[str, MachineProcess] = {}
        self.surroundings: dict[str, Any] = {}
        self.created = time.time()
        self.expires = self.created + ttl
        self._active = self.created
        self._folder = f"{state.state_folder('local')}/{sandbox.id}"
        self._lock = threading.Lock()

    @property
    def alive(self) -> bool:
        return time.time() < self.expires

    def extend(self, ttl: float) -> None:
        self.sandbox.extend(ttl)
        self.expires = time.time() + ttl

    def end(self) -> None:
        """As a deletion or an expiry does."""
        self.expires = min(self.expires, time.time())
        self.sandbox.destroy()

    def end_when_idle(self, seconds: float) -> None:
        """The harsh reading: only a process from `start` is activity, not what it left behind."""

        def watch() -> None:
            while self.alive:
                time.sleep(0.1)
                with self._lock:
                    if any(process.exit_code is None for process in self.processes.values()):
                        self._active = time.time()
                if time.time() - self._active > seconds:
                    self.end()

        threading.Thread(target=watch, daemon=True).start()

    def start(
        self,
        process_id: str,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        pty: tuple[int, int] | None = None,
        user: str | None = None,
    ) -> MachineProcess:
        """Start a process, even if the id is taken. Raises `SandboxGoneError` or `OSError`.

        `pty` gives the rows and columns of a terminal. `user` is a name or uid, perhaps with
        `:group`; by default it is the sandbox's own.
        """
        variables = {**self.env, **(env or {})}
        process = MachineProcess(
            self._folder, argv, cwd or self.sandbox.workdir, variables, timeout, pty, user
        )
        with self._lock:
            self._active = time.time()
            self.processes[process_id] = process
            ended = [key for key, each in self.processes.items() if each.drained]
            for key in ended[:-_KEPT_PROCESSES]:
                del self.processes[key]
        return process


class Machines:
    """The registry. Its methods block: call them from a thread.

    Attributes:
        online: Set it to test network rules. A new machine whose `egress` covers 127.0.0.1 then
            shares this machine's network. Otherwise none has any.
    """

    def __init__(self) -> None:
        self.online = False
        self._lock = threading.Lock()
        self._volumes: dict[str, str] = {}
        self._all: dict[str, Machine] = {}
        self._snapshots: list[str] = []

    def create(
        self,
        machine_id: str,
        *,
        ttl: float | None,
        env: Mapping[str, str] | None = None,
        egress: bool | Sequence[str] = False,
        volumes: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Machine:
        """Start a machine.

        Args:
            egress: What the request allows: everything, nothing, or these hosts and CIDR ranges.
            volumes: By path, the names of folders that last until the emulator stops.
            options: Those of `local`, such as `workdir` and `snapshot`. A machine has several
                users only with `user="root"`, and a range of subordinate uids.
        """
        if volumes:
            options["volumes"] = {at: self._volume(name) for at, name in volumes.items()}
        if self.online and _reaches_loopback(egress):
            options["network"] = True
        sandbox = open_sandbox("local", ttl=ttl or _FOREVER, **options)
        machine = self._all[machine_id] = Machine(machine_id, sandbox, env or {}, ttl or _FOREVER)
        machine.surroundings = {"egress": egress, "volumes": volumes, "user": options.get("user")}
        return machine

    def get(self, machine_id: str) -> Machine | None:
        """Also one that has ended: see `Machine.alive`."""
        return self._all.get(machine_id)

    def living(self) -> list[Machine]:
        """Those that a service would be billing for, oldest first."""
        return [machine for machine in list(self._all.values()) if machine.alive]

    def snapshot(self, machine: Machine) -> str:
        """An id for the `snapshot` option of `create`. It goes when the emulator stops."""
        self._snapshots.append(snapshot_id := machine.sandbox.snapshot())
        return snapshot_id

    def close(self) -> None:
        for machine in list(self._all.values()):
            with contextlib.suppress(SandboxGoneError):
                machine.end()
        while self._snapshots:
            snapshots.delete(self._snapshots.pop())
        while self._volumes:
            remove_tree(str(state.data_folder("volumes") / self._volumes.popitem()[1]))

    def _volume(self, name: str) -> str:
        """The volume of `local` behind it, which unlike a mount takes files of every user."""
        return self._volumes.setdefault(name, f"emulated-{os.urandom(8).hex()}")


def _reaches_loopback(egress: bool | Sequence[str]) -> bool:
    if isinstance(egress, bool):
        return egress
    for entry in egress:
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address("127.0.0.1") in ipaddress.ip_network(entry, strict=False):
                return True
    return "*" in egress or "localhost" in egress
