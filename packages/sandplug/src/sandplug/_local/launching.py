"""Starts a sandbox's keeper."""

from __future__ import annotations

import contextlib
import functools
import marshal
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from typing import Any

from .._errors import ConfigError, ProviderError, UnsupportedError
from .keeper import messages
from .keeper.plan import BAD_OPTION, NO_CGROUP, NO_RANGE, UNWRITABLE, Refusal

_BOOT = "from keeper.main import main; main()"
_BURST_SECONDS = 1
_SESSION_VARIABLES = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


def python(source: str) -> list[str]:
    """The command for a small interpreter that can import the package `keeper`."""
    source = f"import sys; sys.path.append(sys.argv[1])\n{source}"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", source, os.path.dirname(__file__)]


def loader_variables(*others: str) -> dict[str, str]:
    """No more of ours go with a keeper: a process's first environment stays readable in /proc."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", *others) if name in os.environ}


@functools.cache
def scope_command() -> tuple[str, ...]:
    """Runs what follows in a control group that it may divide. Empty where systemd gives none."""
    program = shutil.which("systemd-run")
    if not (program and os.path.exists("/sys/fs/cgroup/cgroup.controllers")):
        return ()
    command = (program, "--user" if os.geteuid() else "--system", "--scope", "--quiet", "--collect")
    command += ("--property=Delegate=yes", "--")  # type: ignore[assignment]
    try:
        env = loader_variables(*_SESSION_VARIABLES)
        subprocess.run(
            [*command, "/bin/sh", "-c", ":"], env=env, capture_output=True, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ()
    return command


class _Factory:
    """Serves from the second of sandboxes that are created in quick succession."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: socket.socket | None = None
        self._circumstances: object = None
        self._last_use = 0.0

    def start(self, plan: bytes) -> bytes:
        """The new keeper's answer. Empty if none was started."""
        ours, theirs = socket.socketpair()
        with ours, contextlib.suppress(OSError):
            with theirs:
                if not self._hand_over(theirs):
                    return b""
            ours.setblocking(True)
            ours.sendall(plan)
            with ours.makefile("rb") as answer:
                return answer.read()
        return b""

    def _hand_over(self, channel: socket.socket) -> bool:
        circumstances = _circumstances()
        with self._lock:
            last_use, self._last_use = self._last_use, time.monotonic()
            if circumstances != self._circumstances:
                self._circumstances, self._requests = circumstances, None
                return False
            if not self._requests:
                if self._last_use - last_use > _BURST_SECONDS:
                    return False
                self._requests = self._launch()
            messages.send(self._requests, [], [channel.fileno()])
        return True

    def _launch(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        theirs.setblocking(True)
        with theirs:
            process = subprocess.Popen(
                [*python(_BOOT), str(os.getpid())],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=loader_variables(),
                start_new_session=True,
            )

        def await_end() -> None:
            process.wait()
            with self._lock:
                ours.close()
                if self._requests is ours:
                    self._requests = None

        threading.Thread(target=await_end, name="sandplug-factory", daemon=True).start()
        return ours


_factories: dict[int, _Factory] = {}


def _circumstances() -> object:
    """What a keeper inherits. It must never get more from a factory than from its caller."""
    import resource

    with open("/proc/thread-self/status") as status, open("/proc/self/cgroup") as groups:
        kept = ("Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed:")
        rights = [line for line in status if line.startswith(kept)], groups.read()
    spaces = [os.readlink(f"/proc/thread-self/ns/{name}") for name in ("mnt", "net", "user")]
    limits = [resource.getrlimit(kind) for kind in range(16)]
    return python(_BOOT), rights, spaces, limits, os.nice(0), os.stat("/").st_ino


def start_keeper(plan: dict[str, Any]) -> subprocess.Popen[bytes] | None:
    """The process, if the caller has to wait for it in the end.

    `plan` has the fields of a `Plan`. Raises `Refusal` if its engine cannot build that.
    """
    scope = scope_command() if plan.get("delegated") else ()
    keeper, said = None, b""
    if plan["engine"] and not scope:
        said = _factories.setdefault(os.getpid(), _Factory()).start(marshal.dumps(plan))
    if not said:
        keeper, said = _start_afresh(plan, scope)
    if said == b"ready":
        return keeper
    raise _failure(said)


def _start_afresh(
    plan: dict[str, Any], scope: tuple[str, ...]
) -> tuple[subprocess.Popen[bytes], bytes]:
    keeper = subprocess.Popen(
        [*scope, *python(_BOOT)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=loader_variables(*(_SESSION_VARIABLES if scope else ())),
        start_new_session=True,
    )
    assert keeper.stdin and keeper.stdout
    with contextlib.suppress(BrokenPipeError), keeper.stdin:
        keeper.stdin.write(marshal.dumps(plan))
    with keeper.stdout:
        said = keeper.stdout.read()
    if plan["owner"] is None or said != b"ready":  # Without an owner, it goes on in a fork.
        keeper.wait()
    return keeper, said


def _failure(said: bytes) -> Exception:
    cause = said.decode(errors="replace").strip()[-600:].rstrip(".")
    if cause.startswith(UNWRITABLE):
        return ProviderError(f"{cause}. Make room, or set SANDPLUG_STATE_DIR to another folder.")
    if cause.startswith(NO_CGROUP):
        return UnsupportedError(f"{cause}. Leave cpu out, or run under a systemd user session.")
    if cause.startswith(BAD_OPTION):
        return (UnsupportedError if NO_RANGE in cause else ConfigError)(f"{cause}.")
    return Refusal(cause or f"its keeper, run by {sys.executable}, ended without a message")
