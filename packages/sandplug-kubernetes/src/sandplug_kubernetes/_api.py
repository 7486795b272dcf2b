"""Requests to the API server, within one namespace."""

from __future__ import annotations

import base64
import email.utils
import functools
import os
import random
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
    QuotaExceededError,
    SandboxError,
)
from sandplug.provider import PerProcess, retrying, translating

from . import _credentials
from ._websocket import WebSocket

Resource = dict[str, Any]

_GROUPS = {"jobs": "apis/batch/v1", "networkpolicies": "apis/networking.k8s.io/v1"}
_THROTTLED_SECONDS = 120  # How long one request goes on obeying "429, retry after".
_PAGE_SIZE = 500


class ApiError(ProviderError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message, retryable=status in (408, 409, 429) or status >= 500)
        self.status = status


class _Client:
    def __init__(self, files: tuple[Path, ...], context: str | None) -> None:
        self.credentials = _credentials.load(files, context)
        settings = self.credentials.configuration
        self.http = httpx.Client(
            base_url=settings.host,
            verify=self.credentials.tls(),
            proxy=None if _is_exempt(settings) else settings.proxy,
            trust_env=False,
            timeout=httpx.Timeout(70, connect=30),  # The server ends a request after 60 s.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=8),
            headers={"User-Agent": "sandplug"},
        )


@functools.lru_cache(maxsize=16)
def _shared_client(
    files: tuple[Path, ...], versions: tuple[int, ...], context: str | None
) -> PerProcess[_Client]:
    """Each lease and listing makes a provider, and a credential plugin can take seconds."""
    return PerProcess(functools.partial(_Client, files, context))


class Api:
    def __init__(self, context: str | None, namespace: str | None) -> None:
        files = _credentials.kubeconfig_files()
        versions = tuple(path.stat().st_mtime_ns for path in files)
        self._client = _shared_client(files, versions, context)
        credentials = self._client.get().credentials
        self.namespace = namespace or credentials.namespace
        self.server: str = credentials.configuration.host
        self.location = {"namespace": self.namespace}
        if credentials.context:
            self.location["context"] = credentials.context
        self._clock_offset = 0.0

    def now(self) -> float:
        """The time on the server's clock, to a second or two."""
        return time.time() + self._clock_offset

    def get(self, kind: str, name: str) -> Resource | None:
        return self._unless_missing("GET", f"{kind}/{name}")

    def list(self, kind: str, **selectors: str) -> Iterator[Resource]:
        query = {**selectors, "limit": str(_PAGE_SIZE)}
        while True:
            page = self._send("GET", kind, params=query).json()
            yield from page["items"]
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def find(self, kind: str, name: str) -> Resource | None:
        """As `get`, with the permission to list."""
        return next(self.list(kind, fieldSelector=f"metadata.name={name}"), None)

    def create(self, kind: str, body: Resource) -> Resource | None:
        """`None` if it exists already, as after a lost reply."""

        def attempt() -> Resource | None:
            try:
                # The server would otherwise drop a misspelt field of a template.
                reply = self._send("POST", kind, json=body, params={"fieldValidation": "Strict"})
            except ApiError as error:
                if error.status == 409 and "already exists" in str(error):
                    return None
                if error.status in (400, 404, 422):
                    raise ConfigError(str(error)) from error
                raise
            return dict(reply.json())

        return retrying(attempt)

    def patch(self, kind: str, name: str, changes: Resource) -> Resource | None:
        headers = {"Content-Type": "application/merge-patch+json"}
        return self._unless_missing("PATCH", f"{kind}/{name}", json=changes, headers=headers)

    def delete(self, kind: str, name: str) -> None:
        self._unless_missing("DELETE", f"{kind}/{name}", params={"propagationPolicy": "Background"})

    def connect(
        self, path: str, query: Mapping[str, Any], protocols: Sequence[str] = ()
    ) -> WebSocket:
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
            "Origin": self.server,  # The handler of watches refuses a request without one.
        }
        if protocols:
            headers["Sec-WebSocket-Protocol"] = ", ".join(protocols)
        response = self._send("GET", path, params=query, headers=headers)
        if response.status_code != 101:
            raise ProviderError(f"{self.server} does not pass WebSockets on. Check its proxy.")
        with translating(self._translate):
            return WebSocket(response)

    def _unless_missing(self, method: str, path: str, **arguments: Any) -> Resource | None:
        try:
            return dict(self._send(method, path, **arguments).json())
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _send(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        group = _GROUPS.get(path.partition("/")[0], "api/v1")
        url = f"/{group}/namespaces/{self.namespace}/{path}"
        give_up = time.monotonic() + _THROTTLED_SECONDS
        reloaded = asked_again = False
        while True:
            response = self._send_once(method, url, arguments)
            status = response.status_code
            if status < 300:
                return response
            if status == 401 and not reloaded:  # A token or a certificate may have been rotated.
                self._client.take()
                reloaded = True
            elif status == 403 and not asked_again and _is_denial(response.text):
                # A server that has just started refuses everybody until it has read the Roles.
                readiness = self._send_once("GET", "/readyz", {}).status_code
                if readiness == 403 or readiness >= 500:
                    raise ProviderError(
                        f"The API server is not ready. {_refusal(response)}", retryable=True
                    )
                asked_again = True
            elif status == 429 and time.monotonic() < give_up:
                asked = response.headers.get("Retry-After", "")
                # Spread out, so that those turned away together do not come back together.
                time.sleep(min(int(asked) if asked.isdecimal() else 1, 60) + random.random())
            else:
                raise _refusal(response)

    def _send_once(self, method: str, url: str, arguments: dict[str, Any]) -> httpx.Response:
        client = self._client.get()
        with translating(self._translate):
            request = client.http.build_request(method, url, **arguments)
            request.headers.update(client.credentials.headers())
            if name := client.credentials.configuration.tls_server_name:
                request.extensions["sni_hostname"] = name
            response = client.http.send(request, stream=True)
            if response.status_code != 101:
                response.read()
        if date := email.utils.parsedate_tz(response.headers.get("Date")):
            offset = email.utils.mktime_tz(date) - time.time()
            self._clock_offset = offset if abs(offset) > 5 else 0
        return response

    def _translate(self, error: Exception) -> SandboxError | None:
        if isinstance(error, httpx.TransportError):
            message = f"Cannot reach the cluster at {self.server}: {error!r}"
            return ProviderError(message, retryable="CERTIFICATE_VERIFY_FAILED" not in message)
        return None


def _refusal(response: httpx.Response) -> SandboxError:
    status = response.status_code
    try:
        said = str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        said = response.text[:500].strip() or response.reason_phrase
    if status == 401 or (status == 403 and 'User "system:anonymous"' in said):
        return AuthError(
            "The cluster refused our credentials. Check KUBECONFIG, and that its credential "
            "plugin works: try `kubectl auth whoami`."
        )
    if status == 403 and "exceeded quota" in said:
        return QuotaExceededError(f"The namespace is full: {said}")
    if status == 403 and _is_denial(said):
        return AuthError(f"{said}. Bind the Role in {Path(__file__).with_name('role.yaml')}.")
    if status == 403 and response.request.method == "POST":
        return ConfigError(f"The cluster does not admit the sandbox: {said}")
    return ApiError(status, f"The cluster answered {status}: {said}")


def _is_denial(said: str) -> bool:
    """Tells a missing permission from admission and quota, which give 403 too."""
    return bool(re.search(r" cannot \w+ resource ", said))


def _is_exempt(settings: Any) -> bool:
    """Whether NO_PROXY covers the server. Clusters are often named there by a CIDR range."""
    from requests.utils import should_bypass_proxies

    return bool(settings.no_proxy and should_bypass_proxies(settings.host, settings.no_proxy))
