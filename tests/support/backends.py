"""Backends with only `id` and `execute`, as users hand them to `Sandbox.wrap`."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from sandplug import Sandbox, create_sandbox


def tool(name):
    """A missing tool fails the test: a skip would hide that nothing was checked."""
    path = shutil.which(name)
    assert path, f"{name} is not installed; .ci/run lists the system packages that tests need"
    return path


def reply(output, exit_code=0):
    return SimpleNamespace(output=output, exit_code=exit_code)


class Shell:
    """`sh -c` on this machine, with merged, text-only output and no stdin."""

    id = "shell"

    def __init__(self, root):
        self.workdir, self.tmp = Path(root, "work"), Path(root, "tmp")
        self.workdir.mkdir(exist_ok=True)
        self.tmp.mkdir(exist_ok=True)
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(root), "TMPDIR": str(self.tmp)}
        self.calls = self.received = 0

    def replace_tools(self, **programs):
        """Give it a PATH on which each named tool is that program instead, or `None`: missing."""
        folder = Path(self.env["HOME"], "bin")
        folder.mkdir()
        programs = {path.name: path for path in Path("/usr/bin").iterdir()} | programs
        for name, program in programs.items():
            if program:
                (folder / name).symlink_to(program)
        self.env["PATH"] = str(folder)
        return self

    def execute(self, command):
        self.calls += 1
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=self.workdir,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.received += len(done.stdout)
        return reply(done.stdout.decode(errors="replace"), done.returncode)


class Inside:
    """`sh -c` inside another sandbox, so that all it starts ends with that one."""

    def __init__(self, sandbox):
        self.id = sandbox.id
        self._sandbox = sandbox

    def execute(self, command):
        done = self._sandbox.run(["sh", "-c", command], timeout=0)
        return reply((done.stderr + done.stdout).decode(errors="replace"), done.exit_code)


class Mangling:
    """Adds a banner, drops NULs, turns LF into CRLF, and caps commands and replies."""

    def __init__(self, backend, command_bytes=64 * 1024, reply_characters=30_000):
        self.id = backend.id
        self._backend = backend
        self.command_bytes, self.reply_characters = command_bytes, reply_characters

    def execute(self, command):
        if len(command.encode()) > self.command_bytes:
            return reply("command too long", 1)
        done = self._backend.execute(command)
        output = "sh: warning: setlocale: LC_ALL: cannot change locale\n" + done.output
        output = output.replace("\0", "").replace("\n", "\r\n")
        return reply(output[: self.reply_characters], done.exit_code)


def make_busybox_root(root):
    """A root file system with BusyBox alone: no bash, Python or GNU tools."""
    root = Path(root)
    (root / "bin").mkdir(parents=True)
    shutil.copy(tool("busybox"), root / "bin")
    for applet in subprocess.check_output([tool("busybox"), "--list"], text=True).split():
        if applet != "busybox":
            os.symlink("busybox", root / "bin" / applet)
    root.chmod(0o755)
    return root


@contextlib.contextmanager
def shell_backend():
    with create_sandbox("local") as outer:
        yield Inside(outer)


@contextlib.contextmanager
def busybox_backend():
    with (
        tempfile.TemporaryDirectory() as folder,
        create_sandbox("local", rootfs=make_busybox_root(folder)) as outer,
    ):
        yield Inside(outer)


@contextlib.contextmanager
def open_transport(name):
    """A sandbox on `local`, or on the `shell`, `busybox` or `mangling` transport."""
    if name == "local":
        with create_sandbox("local") as sandbox:
            yield sandbox
        return
    with busybox_backend() if name == "busybox" else shell_backend() as backend:
        if name == "mangling":
            limits = {"max_command_bytes": 64 * 1024, "max_reply_bytes": 30_000}
            yield Sandbox.wrap(Mangling(backend), **limits)
        else:
            yield Sandbox.wrap(backend)


TRANSPORTS = ("local", "shell", "busybox", "mangling")
