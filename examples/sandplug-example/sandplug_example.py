"""A complete provider. Its "service" is util-linux: `unshare` makes a sandbox, `nsenter` enters."""

import contextlib
import os
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, run
from typing import Any

from sandplug import ProviderError, SandboxGoneError, SandboxInfo
from sandplug import provider as api

# Never os.environ: the caller's variables hold its secrets.
ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp"}
STREAMS: dict[str, Any] = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT, "env": ENV}
UNSHARE = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
BOOT = 'mount -t tmpfs example /tmp && echo ready && { sleep "$0" & wait; }'


def mark_of(pid: int | str) -> str | None:
    """The mark of the sandbox that this process holds, or None."""
    with contextlib.suppress(OSError):
        words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
        if words[:-3] == [*UNSHARE, "sh", "-c", BOOT]:
            return words[-2]
    return None


class ExampleConnection(api.Connection):
    workdir = "/tmp/work"

    def __init__(self, mark: str, pid: int) -> None:
        self.id, self.pid = mark, pid

    def run(self, request: api.Request) -> api.Reply:
        if mark_of(self.pid) != self.id:
            raise SandboxGoneError(f"Sandbox {self.id} has ended.")
        enter = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", "--mount"]
        enter.append(f"--pid=/proc/{self.pid}/ns/pid_for_children")
        return api.Reply(run([*enter, *request.argv], **STREAMS).stdout)

    def destroy(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if mark_of(self.pid) == self.id:
                os.kill(self.pid, signal.SIGKILL)


class ExampleProvider(api.Provider[api.Options]):
    """Processes and a /tmp of its own on this machine, with no other isolation."""

    name = "example"
    capabilities = api.Capabilities(expiry="lifetime", isolated=False)

    def create(self, launch: api.Launch) -> ExampleConnection:
        boot = [*UNSHARE, "sh", "-c", BOOT, str(self.options.ttl), launch.mark]
        with Popen(["setsid", "--fork", *boot], cwd="/", **STREAMS) as starter:
            assert starter.stdout
            said = starter.stdout.readline().decode().strip()
        if said != "ready":
            raise ProviderError(f"The sandbox did not start: {said}")
        return self.attach(launch.mark)

    def attach(self, sandbox_id: str) -> ExampleConnection:
        for pid in filter(str.isdigit, os.listdir("/proc")):
            if mark_of(pid) == sandbox_id:
                return ExampleConnection(sandbox_id, int(pid))
        raise SandboxGoneError(f"There is no sandbox {sandbox_id}.")

    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        marks = set(map(mark_of, filter(str.isdigit, os.listdir("/proc"))))
        return [SandboxInfo(id=mark, mark=mark) for mark in marks if mark]


@api.hookimpl
def sandplug_providers() -> list[type[ExampleProvider]]:
    return [ExampleProvider]
