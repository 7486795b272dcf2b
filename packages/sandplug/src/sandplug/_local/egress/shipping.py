"""Packs the gateway, for a provider that runs it on a host beside the sandbox."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import json
from collections.abc import Iterator
from ipaddress import IPv4Network
from pathlib import Path
from typing import TYPE_CHECKING

from ..._errors import ConfigError, ProviderError
from ..._provider.options import Options
from . import settings

if TYPE_CHECKING:
    from ..._provider.abilities import Stream
    from .gateway.rules import Entry

_PURE_IMPORTS = ("anyio", "h11", "idna", "sniffio", "typing_extensions")
# Standard error stays open: containerd ends the input when that closes.
_BOOT = """
import json, os, sys
sys.stderr = sys.stdout
if sys.version_info < (3, 11):
    sys.exit("it needs Python 3.11 or later")
plan = json.loads(sys.stdin.buffer.readline())
code = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
os.write(code, sys.stdin.buffer.read(plan["code_bytes"]))
sys.path.insert(0, "/proc/self/fd/%d" % code)
from gateway.remote import main
main(plan)
"""
_ANSWER_SECONDS = 300


class RemoteGateway:
    """Allowed hosts and hidden variables, where the provider can only filter by address.

    Give the gateway a Linux host of its own, such as a pod, with Python 3.11 or later and the right
    to listen on low ports. Let the sandbox reach only that host and `ranges`, make that host its
    name server, and give it `env` and `files`. Then run `argv` there, and call `start`. It
    accepts a connection on TCP port 53, which shows that the way to it is open.

    Args:
        options: Its `network` and `hidden_env` are used.
        folder: Where the sandbox will have `files`.

    Attributes:
        is_needed: The options name hosts. Otherwise `ranges` is all that they allow.
        ranges: The addresses that the sandbox dials itself, with their TCP ports. `None` means any
            port and protocol.
        env: Variables for every command: the stand-ins, and where the certificates are.
        files: The certificates and their settings, by name.
        argv: The gateway's command. It leaves a process running, and exits.

    Raises:
        ConfigError: An entry or a hidden variable is wrong, or cannot work from another machine.
        UnsupportedError: The extra `hidden-env` is missing.
    """

    argv = ("python3", "-I", "-S", "-X", "utf8", "-c", _BOOT)

    def __init__(self, options: Options, folder: str) -> None:
        from .gateway.rules import Rules, parts_in_reach

        self._plan = settings.plan_for(options)
        self._plan["proxies"] = {}
        rules = Rules(self._plan["network"])
        hidden = Rules(host for hosts in options.hidden_env.values() for host in hosts).entries
        _check(rules.entries, hidden)
        self.is_needed = any(isinstance(each.host, str) for each in rules.entries or hidden)
        self.ranges: list[tuple[str, tuple[int, ...] | None]] = [
            (str(part), each.ports)
            for each in rules.entries
            if not isinstance(each.host, str)
            for part in parts_in_reach(each.host)
        ]
        if rules.is_open:
            self.ranges = [(str(part), None) for part in parts_in_reach(IPv4Network("0.0.0.0/0"))]
        self.env = settings.variables(options, folder)
        self.files: dict[str, bytes] = {}
        if hidden:
            from .gateway.authority import Authority

            # The gateway has no `cryptography`, so it gets finished certificates.
            authority = Authority()
            self._plan["issued"] = {each.host: authority.issue(str(each.host)) for each in hidden}
            self._plan["roots"] = b"\n".join(settings.roots()).decode()
            self.files = settings.trust_files(authority.certificate, folder)

    def start(self, stream: Stream, *, address: str, sandbox: str) -> None:
        """Send the code and the hidden values to `argv`, wait until it listens, and close.

        Args:
            address: The IPv4 address of the gateway's host.
            sandbox: That of the sandbox. Nobody else is served.
        """
        code = _archive()
        plan = self._plan | {"own": address, "sandbox": sandbox, "code_bytes": len(code)}
        said = b""
        with contextlib.closing(stream):
            with contextlib.suppress(OSError, ProviderError):  # It may have ended, and said why.
                stream.write(json.dumps(plan).encode() + b"\n" + code)
            while not said.endswith(b"{}\n"):
                if not (data := stream.read(_ANSWER_SECONDS)):
                    reason = said.decode(errors="replace").strip().rpartition("\n")[2]
                    raise ProviderError(f"The network's gateway failed: {reason or 'no python3'}")
                said += data


def _check(listed: list[Entry], hidden: list[Entry]) -> None:
    from .gateway.rules import is_loopback

    for each in (*listed, *hidden):
        host = each.host
        if is_loopback(host) if isinstance(host, str) else host.is_loopback:
            raise ConfigError(f"network: a sandbox on another machine cannot reach your {host}.")
    for each in hidden:
        if not isinstance(each.host, str) or each.host == "*":
            raise ConfigError(f"hidden_env: here it takes names or *.suffix, and not {each.host}.")


def _archive() -> bytes:
    import zipfile

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for source in _sources():
            for path in source.rglob("*.py") if source.is_dir() else [source]:
                archive.write(path, path.relative_to(source.parent))
    return packed.getvalue()


def _sources() -> Iterator[Path]:
    yield Path(__file__).with_name("gateway")
    for found in filter(None, map(importlib.util.find_spec, _PURE_IMPORTS)):
        if place := next(iter(found.submodule_search_locations or ()), found.origin):
            yield Path(place)
