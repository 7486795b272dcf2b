"""Reads manifests and blobs from a registry."""

from __future__ import annotations

import contextlib
import json
import re
import threading
from collections.abc import Generator, Iterator

import httpx

from ..._errors import AuthError, ConfigError, ProviderError, SandboxError
from . import logins
from .manifests import MANIFEST_TYPES, Source, read_document
from .names import HUB, Reference, is_loopback


class Registry(Source):
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        host = "registry-1.docker.io" if reference.host == HUB else reference.host
        try:
            self._url = httpx.URL(f"https://{host}/v2/{reference.repository}/")
        except httpx.InvalidURL as error:
            raise ConfigError(f"{host} is not a registry's address") from error
        self._is_local = is_loopback(self._url.host)
        # httpx drops `Authorization` at a redirect to another origin, such as a blob store.
        self._client = httpx.Client(
            follow_redirects=True,
            timeout=httpx.Timeout(60, connect=15),
            headers={"Accept": ", ".join([*MANIFEST_TYPES, "*/*"]), "User-Agent": "sandplug"},
            mounts={f"all://{host}": None} if self._is_local else None,
        )
        self._authorization: dict[str, str] = {}
        self._logging_in = threading.Lock()

    def top(self) -> tuple[bytes, str | None]:
        version = self._reference.version
        data = read_document(self._get(f"manifests/{version}"))
        return data, version if self._reference.is_digest else None

    def manifest(self, digest: str) -> Generator[bytes]:
        return self._get(f"manifests/{digest}")

    def blob(self, digest: str) -> Generator[bytes]:
        return self._get(f"blobs/{digest}")

    def close(self) -> None:
        self._client.close()

    def _get(self, path: str) -> Generator[bytes]:
        with _translating():
            used = self._authorization
            response = self._send(path)
            if response.status_code == 401 and not response.history:  # Tokens also expire.
                response.close()
                with self._logging_in:
                    if self._authorization is used:
                        self._log_in(response.headers.get("www-authenticate", ""))
                response = self._send(path)
            with contextlib.closing(response):
                self._check(response)
                yield from response.iter_bytes(2**18)

    def _send(self, path: str) -> httpx.Response:
        url = httpx.URL(f"{self._url}{path}")
        request = self._client.build_request("GET", url, headers=self._authorization)
        try:
            return self._client.send(request, stream=True)
        except httpx.ConnectError as error:
            speaks_no_tls = "SSL" in str(error) and "CERTIFICATE" not in str(error)
            if not (self._is_local and url.scheme == "https" and speaks_no_tls):
                raise
        self._url = self._url.copy_with(scheme="http")
        return self._send(path)

    def _log_in(self, challenge: str) -> None:
        login = logins.find(self._reference.host)
        if challenge.lower().startswith("basic"):
            if login:
                signed = next(httpx.BasicAuth(*login).auth_flow(httpx.Request("GET", self._url)))
                self._authorization = {"Authorization": signed.headers["Authorization"]}
            return
        fields = {name.lower(): value for name, value in re.findall(r'(\w+)="([^"]*)"', challenge)}
        realm = httpx.URL(fields.get("realm", ""))
        if realm.scheme != "https" and not (self._is_local and is_loopback(realm.host)):
            raise AuthError(f"the registry asks for a login at {str(realm)!r}, which is not HTTPS")
        query = {"scope": f"repository:{self._reference.repository}:pull"}
        query |= {"service": fields["service"]} if "service" in fields else {}
        if login and login[0] == logins.IDENTITY_TOKEN:
            query |= {"grant_type": "refresh_token", "refresh_token": login[1]}
            form = query | {"client_id": "sandplug"}
            asking = self._client.stream("POST", realm, data=form, follow_redirects=False)
        else:
            asking = self._client.stream("GET", realm.copy_merge_params(query), auth=login)
        with asking as response:
            self._check(response)
            body = read_document(chunk for chunk in response.iter_bytes())
        try:
            answer = json.loads(body)
            token = answer.get("token") or answer["access_token"]
            if not (token.isascii() and token.isprintable()):
                raise ValueError
        except (ValueError, KeyError, AttributeError):
            raise ProviderError("the registry's login gave no token") from None
        self._authorization = {"Authorization": f"Bearer {token.strip()}"}

    def _check(self, response: httpx.Response) -> None:
        if not response.is_success:
            raise _error_for(response.status_code, self._reference.host)


def _error_for(status: int, host: str) -> SandboxError:
    if status in (401, 403):
        return AuthError(
            f"{host} refused it (HTTP {status}). Check the name, or use `docker login`"
        )
    if status == 404:
        return ConfigError(f"{host} does not have it. Check the name and the tag")
    advice = ". It limits pulls: wait, or `docker login`" if status == 429 else ""
    retryable = status in (408, 429) or status >= 500
    return ProviderError(f"{host} answered HTTP {status}{advice}", retryable=retryable)


@contextlib.contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        retryable = isinstance(error, httpx.TransportError) and "CERTIFICATE" not in str(error)
        reason = str(error).rstrip(".") or type(error).__name__
        raise ProviderError(f"the registry failed: {reason}", retryable=retryable) from error
