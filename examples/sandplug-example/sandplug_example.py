"""A complete provider. Its "service" is util-linux: `unshare` makes a sandbox, `nsenter` enters."""

import contextlib
import os
import signal
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, run

from sandplug import ProviderError, SandboxGoneError, SandboxInfo
from sandplug.provider import Capabilities, Connection, Provider, Reply, hookimpl

# Never os.environ: the caller's variables hold its secrets.
ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp"}
STREAMS = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT, "env": ENV}
UNSHARE = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
BOOT = 'mount -t tmpfs example /tmp && echo ready && { sleep "$0" & wait; }'


def mark_of(pid):
    """The mark of the sandbox that this process holds, or None."""
    with contextlib.suppress(OSError):
        words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
        if words[:-3] == [*UNSHARE, "sh", "-c", BOOT]:
            return words[-2]
    return None


class ExampleConnection(Connection):
    workdir = "/tmp/work"

    def __init__(self, mark, pid):
        self.id, self.pid = mark, pid

    def run(self, request):
        if mark_of(self.pid) != self.id:
            raise SandboxGoneError(f"Sandbox {self.id} has ended.")
        enter = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", "--mount"]
        enter.append(f"--pid=/proc/{self.pid}/ns/pid_for_children")
        return Reply(run([*enter, *request.argv], **STREAMS).stdout)

    def destroy(self):
        with contextlib.suppress(ProcessLookupError):
            if mark_of(self.pid) == self.id:
                os.kill(self.pid, signal.SIGKILL)


class ExampleProvider(Provider):
    """Processes and a /tmp of its own on this machine, with no other isolation."""

    name = "example"
    capabilities = Capabilities(expiry="lifetime", isolated=False)

    def create(self, launch):
        boot = [*UNSHARE, "sh", "-c", BOOT, str(self.options.ttl), launch.mark]
        with Popen(["setsid", "--fork", *boot], cwd="/", **STREAMS) as starter:
            said = starter.stdout.readline().decode().strip()
        if said != "ready":
            raise ProviderError(f"The sandbox did not start: {said}")
        return self.attach(launch.mark)

    def attach(self, sandbox_id):
        for pid in filter(str.isdigit, os.listdir("/proc")):
            if mark_of(pid) == sandbox_id:
                return ExampleConnection(sandbox_id, int(pid))
        raise SandboxGoneError(f"There is no sandbox {sandbox_id}.")

    def list(self, labels):
        marks = set(map(mark_of, filter(str.isdigit, os.listdir("/proc")))) - {None}
        return [SandboxInfo(id=mark, mark=mark) for mark in marks]


@hookimpl
def sandplug_providers():
    return [ExampleProvider]
