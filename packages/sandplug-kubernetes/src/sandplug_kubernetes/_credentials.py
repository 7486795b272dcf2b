"""Finds the cluster and our credentials for it, through the official client's loaders."""

from __future__ import annotations

import os
import ssl
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sandplug import AuthError, ConfigError

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    """`context` is `None` for the account of the pod that we run in."""

    context: str | None
    namespace: str
    configuration: Any = field(repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def headers(self) -> dict[str, str]:
        """Runs the credential plugin again, or reads the token again, when that is due."""
        with self._lock:
            settings = self.configuration.auth_settings().values()
            return {setting["key"]: setting["value"].strip() for setting in settings}

    def tls(self) -> ssl.SSLContext:
        settings = self.configuration
        try:
            tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
            if settings.cert_file:
                tls.load_cert_chain(settings.cert_file, settings.key_file)
        except OSError as error:
            raise AuthError(f"The kubeconfig's certificates cannot be used: {error}") from error
        # Python 3.13 asks for extensions that the authorities of many clusters lack.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not settings.verify_ssl:
            tls.check_hostname = False
            tls.verify_mode = ssl.CERT_NONE
        return tls


def kubeconfig_files() -> tuple[Path, ...]:
    """Those that exist, in the order in which kubectl reads them."""
    names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [Path(name).expanduser() for name in names if name]
    return tuple(path for path in paths if path.is_file() and path.stat().st_size)


def load(files: tuple[Path, ...], context: str | None) -> Credentials:
    from kubernetes import client, config

    settings = client.Configuration()
    if not files and (context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise AuthError(
            "No kubeconfig was found. Set KUBECONFIG, write ~/.kube/config, or run in a pod "
            "whose service account's token is mounted."
        )
    try:
        if not files:
            config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
            return Credentials(None, _OWN_NAMESPACE.read_text().strip(), settings)
        context, namespace = _choose_context(files, context)
        config.load_kube_config(  # type: ignore[no-untyped-call]
            os.pathsep.join(map(str, files)), context, settings, persist_config=False
        )
    except yaml.YAMLError:
        # Its message would quote a line of the file, which may hold a token.
        raise AuthError("The kubeconfig is not valid YAML. Try `kubectl config view`.") from None
    except (config.ConfigException, OSError, UnicodeError) as error:
        raise AuthError(f"The cluster's credentials cannot be loaded: {error}") from error
    if not settings.host.startswith(("https://", "http://")) or settings.host == "http://localhost":
        raise AuthError(f"The kubeconfig gives no server's URL for the context {context}.")
    return Credentials(context, namespace, settings)


def _choose_context(files: tuple[Path, ...], asked: str | None) -> tuple[str, str]:
    """As kubectl does, the first file that has a setting wins. The client takes the last."""
    namespaces: dict[str, str] = {}
    for path in files:
        try:
            document = yaml.safe_load(path.read_bytes())
            asked = asked or document.get("current-context")
            for entry in document.get("contexts") or ():
                namespaces.setdefault(entry["name"], entry["context"].get("namespace") or "default")
        except (AttributeError, KeyError, TypeError):
            raise AuthError(f"{path} is not a kubeconfig.") from None
    if asked is None or asked not in namespaces:
        problem = f"has no context {asked!r}" if asked else "has no current context"
        raise ConfigError(f"The kubeconfig {problem}. Set context= to one of {sorted(namespaces)}.")
    return asked, namespaces[asked]
