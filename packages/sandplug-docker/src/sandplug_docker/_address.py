"""Finds the engine the way the `docker` command does."""

from __future__ import annotations

import hashlib
import json
import os
import re
import ssl
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sandplug import ConfigError, UnsupportedError

from ._options import DockerOptions

_SYSTEM_SOCKETS = ("/var/run/docker.sock", "/run/podman/podman.sock")
_USER_SOCKETS = (
    "$XDG_RUNTIME_DIR/docker.sock",
    "~/.docker/run/docker.sock",
    "~/.docker/desktop/docker.sock",
    "~/.orbstack/run/docker.sock",
    "~/.colima/default/docker.sock",
    "~/.rd/docker.sock",
    "$XDG_RUNTIME_DIR/podman/podman.sock",
    "$TMPDIR/podman/podman-machine-default-api.sock",
    "~/.local/share/containers/podman/machine/podman.sock",
)
_SSH_DESTINATION = re.compile(r"(\w[\w.-]*@)?(\w[\w.-]*|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./@+-]*)?")
_WINDOWS_PIPE = "npipe:////./pipe/docker_engine"


@dataclass(frozen=True)
class Address:
    """Where an engine listens.

    Attributes:
        target: A path for `unix` and `npipe`, a host name for `tcp`, the rest of the URL for `ssh`.
        location: The options that lead another process to the same engine.
    """

    url: str
    scheme: str
    target: str
    port: int = 0
    tls: ssl.SSLContext | None = None
    location: dict[str, str] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        if self.scheme == "tcp":
            return self.target in ("localhost", "127.0.0.1", "::1")
        return self.scheme != "ssh"


def find_engine(options: DockerOptions) -> Address:
    host = options.host or os.environ.get("DOCKER_HOST")
    context = options.context
    if not (host or context):
        context = os.environ.get("DOCKER_CONTEXT") or client_config().get("currentContext")
    if context and context != "default":
        if options.cert_path:
            raise ConfigError(
                f"The Docker context {context!r} is in use, and has its own TLS settings. "
                "Give host as well as cert_path, or drop cert_path."
            )
        return _from_context(context)
    address = _from_host(host.strip() if host else _usual_host(), options.cert_path)
    # A uri repeats the option context, beside which a host is refused.
    return replace(address, location={}) if options.context else address


def client_config() -> dict[str, Any]:
    """The `docker` command's own settings."""
    return _read_json(_config_folder() / "config.json") or {}


def _config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))


def _read_json(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes().strip() or b"{}")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError:
        content = None  # The parser's error holds the text, and so may hold passwords.
    if not isinstance(content, dict):
        raise ConfigError(f"{path} is not a JSON object. Repair it, or set DOCKER_CONFIG.")
    return content


def _usual_host() -> str:
    if sys.platform == "win32":
        return _WINDOWS_PIPE
    paths = [os.path.expanduser(os.path.expandvars(path)) for path in _USER_SOCKETS]
    for path in (*_SYSTEM_SOCKETS[:1], *paths, *_SYSTEM_SOCKETS[1:]):
        if os.path.isabs(path) and os.path.exists(path):
            return f"unix://{path}"
    raise UnsupportedError(
        "Found no Docker engine: DOCKER_HOST is not set and none of the usual sockets exists. "
        "Start Docker, or Podman's API (`systemctl --user start podman.socket`, or "
        "`podman machine start`), or set DOCKER_HOST."
    )


def _from_host(url: str, cert_path: str | None) -> Address:
    scheme, target, port = _split(url)
    location, tls = {"host": url}, None
    if cert_path and scheme != "tcp":
        raise ConfigError(f"cert_path is for a tcp:// engine, and this one is at {url}.")
    asked = os.environ.get("DOCKER_TLS_VERIFY") or os.environ.get("DOCKER_TLS")
    if scheme == "tcp" and (cert_path or asked or url.lower().startswith("https:")):
        named = cert_path or os.environ.get("DOCKER_CERT_PATH")
        folder = Path(os.path.abspath(os.path.expanduser(named or _config_folder())))
        if named and not folder.is_dir():
            raise ConfigError(f"The folder of TLS certificates, {folder}, does not exist.")
        tls = _tls(folder, verify=True)
        location |= {"cert_path": str(folder)} if folder.is_dir() else {}
    return Address(url, scheme, target, port or (2376 if tls else 2375), tls, location)


def _from_context(name: str) -> Address:
    store, key = _config_folder() / "contexts", hashlib.sha256(name.encode()).hexdigest()
    described = _read_json(store / "meta" / key / "meta.json") or {}
    endpoint = (described.get("Endpoints") or {}).get("docker") or {}
    if not (url := endpoint.get("Host")):
        raise ConfigError(f"There is no Docker context {name!r}. `docker context ls` lists them.")
    scheme, target, port = _split(url)
    folder, unverified = store / "tls" / key / "docker", bool(endpoint.get("SkipTLSVerify"))
    is_tls = scheme == "tcp" and (folder.is_dir() or unverified)
    tls = _tls(folder, verify=not unverified) if is_tls else None
    return Address(url, scheme, target, port or (2376 if tls else 2375), tls, {"context": name})


def _split(url: str) -> tuple[str, str, int | None]:
    scheme, separator, rest = url.partition("://")
    if not separator:
        scheme, rest = "unix" if url.startswith("/") else "tcp", url
    scheme = scheme.lower()
    if scheme == "ssh":
        return scheme, _ssh_destination(rest), None
    if scheme == "unix" and rest:
        return scheme, rest, None
    if scheme == "npipe" and rest:
        return scheme, rest.replace("/", "\\"), None
    try:
        parts = urlsplit(f"//{rest}")
        is_plain = "@" not in rest and not parts.path.strip("/")
        if scheme in ("tcp", "http", "https") and parts.hostname and is_plain:
            return "tcp", parts.hostname, parts.port
    except ValueError:
        pass
    raise ConfigError(
        "The engine's address (host, or DOCKER_HOST) must be unix:///PATH, tcp://HOST:PORT, "
        "ssh://HOST or npipe:////./pipe/NAME."
    )


def _ssh_destination(text: str) -> str:
    if sys.platform == "win32":
        raise UnsupportedError(
            "ssh:// engines are not supported on Windows. Forward the socket with `ssh -NL "
            "2375:/var/run/docker.sock HOST`, and set DOCKER_HOST=tcp://localhost:2375."
        )
    if not _SSH_DESTINATION.fullmatch(text):
        raise ConfigError("An engine over SSH is at ssh://[USER@]HOST[:PORT][/SOCKET], by key.")
    return text.rstrip("/")


def _tls(folder: Path, *, verify: bool) -> ssl.SSLContext:
    authority, certificate = folder / "ca.pem", folder / "cert.pem"
    try:
        context = ssl.create_default_context(cafile=authority if authority.exists() else None)
        if certificate.exists():
            # The empty password keeps OpenSSL from prompting for one.
            context.load_cert_chain(certificate, folder / "key.pem", password="")
    except OSError as error:
        raise ConfigError(f"Cannot load the TLS certificates in {folder}: {error}") from error
    # Python 3.13 turns this on, and it refuses the certificates that Docker's own guide makes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
