"""Turns the options and the caller's environment into what the gateway and the sandbox get."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import re
from typing import Any
from urllib.parse import urlsplit

from ..._errors import ConfigError, UnsupportedError
from ..._provider.options import Options, network_in_force

_BUNDLE, _APT_SETTINGS = "sandplug-ca.pem", "sandplug-apt.conf"
# Few programs share a variable for this.
_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "NIX_SSL_CERT_FILE"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def network_of(options: Options) -> bool | tuple[str, ...]:
    """The `network` option, with HTTPS to the hosts of `hidden_env` added."""
    # Unlike a service's default, which may be open, ours is off.
    restricted = options.model_copy(update={"network": options.network or False})
    return network_in_force(restricted) or False


def plan_for(options: Options) -> dict[str, Any]:
    """What the gateway is told first, but for the proxies. It holds the hidden values."""
    from .gateway.rules import Rules

    network = network_of(options)
    try:
        Rules(network)
        for hosts in options.hidden_env.values():
            Rules(hosts)
    except ValueError as error:
        raise ConfigError(f"network: {error}.") from None
    if options.hidden_env and not importlib.util.find_spec("cryptography"):
        raise UnsupportedError("For hidden_env, install sandplug's extra `hidden-env`.")
    hidden = [
        (_stand_in(name), value.get_secret_value(), options.hidden_env[name])
        for name, value in options.hidden_values().items()
    ]
    return {"network": network, "hidden": hidden}


def variables(options: Options, folder: str = "/etc") -> dict[str, str]:
    """`folder` is where the sandbox has `trust_files`."""
    if not options.hidden_env:
        return {}
    trust = dict.fromkeys(_BUNDLE_VARIABLES, f"{folder}/{_BUNDLE}")
    stand_ins = {name: _stand_in(name) for name in options.hidden_env}
    return trust | {"APT_CONFIG": f"{folder}/{_APT_SETTINGS}"} | stand_ins


def etc_files(authority: str | None) -> dict[str, bytes]:
    from .gateway.rules import GATEWAY_ADDRESS

    files = {"resolv.conf": f"nameserver {GATEWAY_ADDRESS}\n".encode()}
    return files | trust_files(authority) if authority else files


def trust_files(authority: str, folder: str = "/etc") -> dict[str, bytes]:
    return {
        _BUNDLE: b"\n".join([authority.strip().encode(), *roots(), b""]),
        _APT_SETTINGS: f'Acquire::https::CAInfo "{folder}/{_BUNDLE}";\n'.encode(),
    }


def trust_variables() -> dict[str, str]:
    """With an absolute path, as the gateway starts in another folder."""
    path = os.environ.get("SSL_CERT_FILE")
    return {"SSL_CERT_FILE": os.path.abspath(path)} if path else {}


def _stand_in(name: str) -> str:
    """The same in every sandbox, so that a file which holds it still works in a fork."""
    return f"hidden-{name.lower()}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def roots() -> list[bytes]:
    """Those that the caller trusts. Only certificates are taken: such a file may hold a key too."""
    import ssl

    import certifi

    system = ssl.get_default_verify_paths().openssl_cafile
    paths = [system if os.path.isfile(system) else certifi.where(), *trust_variables().values()]
    found = []
    for path in paths:
        try:
            with open(path, "rb") as file:
                found += _CERTIFICATE.findall(file.read())
        except OSError as error:
            raise ConfigError(
                f"Cannot read the certificates in {path}: {error.strerror}. Check SSL_CERT_FILE."
            ) from error
    return list(dict.fromkeys(found))


def proxies() -> dict[str, str]:
    """The caller's proxies for `http`, `https` and `all`, and under `no` the exceptions."""
    found = {}
    for kind in ("http", "https", "all", "no"):
        name = f"{kind}_proxy" if f"{kind}_proxy" in os.environ else f"{kind.upper()}_PROXY"
        if value := os.environ.get(name, "").strip():
            found[kind] = value if kind == "no" else _proxy_url(name, value)
    return found


def _proxy_url(name: str, value: str) -> str:
    url = value if "://" in value else f"http://{value}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    # The value may hold a password.
    raise ConfigError(
        f"${name} is not an http:// or https:// proxy, and a list of hosts can use no other kind."
    )
