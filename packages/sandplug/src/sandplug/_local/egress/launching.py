"""Starts a sandbox's gateway, and asks it what it has refused."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
from typing import Any, Self

from ..._errors import ProviderError, SandboxGoneError, UnsupportedError
from ..._provider.options import Options
from .. import state
from . import settings

_SOCKET = "gateway"
_BOOT = "import sys; sys.path += sys.argv[1:]; from gateway.main import main; main()"
_IMPORTS = ("anyio", "h11", "idna", "sniffio", "typing_extensions", "cryptography", "_cffi_backend")
_INHERITED = ("LD_LIBRARY_PATH", "LOCALDOMAIN", "RES_OPTIONS", "SSL_CERT_DIR")
_ANSWER_SECONDS = 30

_children: dict[str, subprocess.Popen[bytes]] = {}
"""The gateways that this process has to wait for, by folder."""


class Gateway:
    """The only way out of a sandbox that has a list of hosts or hidden variables.

    Enter it, create the sandbox with an empty network namespace, `env` and `etc_files`, and call
    `connect`. The gateway then runs in a process of its own until the sandbox ends. Without a
    list or a hidden variable, nothing is started. It needs Linux.

    Args:
        options: Its `network` and `hidden_env` are used.
        keep: The sandbox is meant to outlive this process.

    Attributes:
        is_needed: The options call for a gateway.
        hosts: The `network` option in force. A list includes the hosts of `hidden_env`.
        env: Variables for every command: the stand-ins, and where the certificates are.
        etc_files: Files for the sandbox's `/etc`, by name.

    Raises:
        ConfigError: An entry, a hidden variable or the caller's proxy setting is wrong.
        UnsupportedError: The extra `hidden-env` is missing, or this machine cannot do it.
    """

    def __init__(self, options: Options, *, keep: bool) -> None:
        self.is_needed = isinstance(options.network, tuple) or bool(options.hidden_env)
        self.hosts = settings.network_of(options)
        self.env: dict[str, str] = {}
        self.etc_files: dict[str, bytes] = {}
        self._options = options
        self._keep = keep
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        if not self.is_needed:
            return self
        plan = settings.plan_for(self._options) | {"keep": self._keep}
        plan["proxies"] = settings.proxies()
        self._process = _start()
        try:
            self._tell(plan)
            # Without a certificate to wait for, it starts up while the sandbox does.
            authority = self._hear()["authority"] if self._options.hidden_env else None
            self.etc_files = settings.etc_files(authority)
            self.env = settings.variables(self._options)
        except BaseException:
            self.__exit__()
            raise
        return self

    def connect(self, init: int, folder: str) -> None:
        """Open the way out of the network namespace of the process `init`, for as long as it lives.

        `folder` gets a socket, through which `denied_hosts` and `stop` find this gateway. If it
        does not exist, it is made, and removed at the end.
        """
        self._tell({"init": init, "folder": folder, "socket": _SOCKET})
        self._hear()
        process = self._release()
        if self._keep:
            process.wait()  # It goes on in a fork.
            return
        for name, child in list(_children.items()):
            if child.poll() is not None:
                _children.pop(name, None)
        _children[folder] = process

    @staticmethod
    def folder_for(provider: str, sandbox_id: str) -> str:
        """For `connect`, if the provider has no folder of its own for the sandbox."""
        return f"{state.state_folder(provider)}/{sandbox_id}"

    @staticmethod
    def denied_hosts(folder: str) -> list[str]:
        """What the gateway in this folder has refused. Empty if there is none."""
        try:
            hosts: list[str] = json.loads(_ask(folder, b"d"))
        except (SandboxGoneError, OSError, ValueError):
            if not os.path.isdir(folder):
                raise state.gone(folder) from None
            if not os.path.exists(f"{folder}/{_SOCKET}"):
                return []
            raise ProviderError(
                "The sandbox's gateway has stopped, so its network is closed. Create a new sandbox."
            ) from None
        return hosts

    @staticmethod
    def stop(folder: str) -> None:
        """End that gateway and wait for it. It would also end by itself, just after its sandbox."""
        with contextlib.suppress(SandboxGoneError, OSError):
            _ask(folder, b"s")
        if child := _children.pop(folder, None):
            child.kill()
            child.wait()

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._release().wait()  # One that is not connected ends with its input.

    def _release(self) -> subprocess.Popen[bytes]:
        process, self._process = self._process, None
        assert process and process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(b"null\n")  # A fork of this process may hold the pipe open.
        process.stdout.close()
        return process

    def _tell(self, message: dict[str, Any]) -> None:
        assert self._process and self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `_hear` gives the reason.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def _hear(self) -> dict[str, Any]:
        assert self._process and self._process.stdout
        said = "it ended without a message"
        for line in self._process.stdout:
            if not line.startswith(b"{"):  # A warning, or a part of a traceback.
                said = line.decode(errors="replace").strip()
                continue
            answer: dict[str, Any] = json.loads(line)
            if "unsupported" in answer:
                raise UnsupportedError(
                    f"A list of hosts and hidden_env do not work here: {answer['unsupported']}."
                )
            return answer
        raise ProviderError(f"The network's gateway, run by {sys.executable}, failed: {said}")


def _ask(folder: str, request: bytes) -> bytes:
    with state.connect(folder, _SOCKET) as peer, peer.makefile("rb") as answer:
        peer.settimeout(_ANSWER_SECONDS)
        peer.sendall(request)
        return answer.read()


def _start() -> subprocess.Popen[bytes]:
    # Not the whole of sys.path: that holds the user's project, which the sandbox may write to.
    folders = [os.path.dirname(__file__)]
    for found in filter(None, map(importlib.util.find_spec, _IMPORTS)):
        if place := next(iter(found.submodule_search_locations or ()), found.origin):
            folders.append(os.path.dirname(place))
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, *dict.fromkeys(folders)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        # Hidden values go through its input: a process's first environment stays in /proc.
        env={name: os.environ[name] for name in _INHERITED if name in os.environ}
        | settings.trust_variables(),
        start_new_session=True,
    )
