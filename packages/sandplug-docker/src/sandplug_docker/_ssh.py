"""Reaches an engine as the `docker` command does: `ssh HOST docker system dial-stdio`."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import subprocess
import tempfile
from typing import Any
from urllib.parse import urlsplit

from sandplug import AuthError, ProviderError, UnsupportedError

_SSH_FAILED = 255
_LONGEST_FOLDER = 36  # What a socket's address has room for, beside the name that ssh adds.


class SshConnection(socket.socket):
    """One end of a socket pair, with `ssh` at the other. At its end, it raises what `ssh` said."""

    def __init__(self, destination: str) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(fileno=ours.detach())
        self._destination = destination
        self._has_answered = False
        with theirs, contextlib.ExitStack() as resources:
            resources.callback(super().close)
            # Not a pipe, which the shared connection would hold open after this `ssh` has ended.
            self._complaints = resources.enter_context(tempfile.TemporaryFile())
            try:
                self._ssh = resources.enter_context(
                    subprocess.Popen(
                        _command(destination),
                        stdin=theirs.fileno(),
                        stdout=theirs.fileno(),
                        stderr=self._complaints,
                        start_new_session=True,  # Ctrl-C must not cut off the clean-up.
                    )
                )
            except FileNotFoundError:
                raise UnsupportedError("An ssh:// engine needs the program ssh.") from None
            resources.callback(self._ssh.kill)
            self._resources = resources.pop_all()

    def sendall(self, *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # The next read says why.
            super().sendall(*arguments)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        if self._has_answered:
            return super().recv_into(*arguments, **options)
        with contextlib.suppress(ConnectionError):
            if count := super().recv_into(*arguments, **options):
                self._has_answered = True
                return count
        raise self._failure()

    def close(self) -> None:
        self._resources.close()

    def _failure(self) -> Exception:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._ssh.wait(5)
        self._complaints.seek(0)
        said = self._complaints.read(2000).decode(errors="replace").strip().rstrip(".")
        message = f"Cannot reach the engine at ssh://{self._destination}: {said or 'no answer'}."
        if "permission denied" in said.lower() or "Host key verification" in said:
            return AuthError(f"{message} `ssh` must get in with no prompt, and may run `docker`.")
        return ProviderError(message, retryable=self._ssh.returncode in (0, _SSH_FAILED, None))


def _command(destination: str) -> list[str]:
    parts = urlsplit(f"//{destination}")
    command = ["ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=30"]
    folder = os.path.expanduser("~/.ssh")
    if os.path.isdir(folder) and len(os.fsencode(folder)) <= _LONGEST_FOLDER:
        # Each request has a connection of its own, and a login for each would be slow.
        command += ["-oControlMaster=auto", "-oControlPersist=30"]
        command += ["-S", folder.replace("%", "%%") + "/sandplug-%C"]
    command += ["-l", parts.username] if parts.username else []
    command += ["-p", port[1]] if (port := re.search(r":(\d+)$", parts.netloc)) else []
    engine = ["--host", f"unix://{parts.path}"] if parts.path else []
    return [*command, "--", parts.hostname or "", "docker", *engine, "system", "dial-stdio"]
