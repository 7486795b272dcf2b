"""HTTP to the servers inside one sandbox. It runs on our own loop.

The endpoint's query is the sandbox's password. Requests therefore go straight to a transport:
an `httpx.AsyncClient` would log each URL, and attach it to its errors.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote, urlencode

import anyio
import httpx

from sandplug import AuthError, ProviderError, SandboxError
from sandplug.provider import PerProcess

from . import _loop
from ._http import Json, excerpt, parse_object, proxy_for, tls_context
from ._options import check_endpoint
from ._session import NotRunningError, Session

T = TypeVar("T")

WORKER_PREFIX = "/v1/codex-worker"
_MAX_JSON_BYTES = 32 * 2**20
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=16, keepalive_expiry=30)


class GatewayError(ProviderError):
    """A request failed.

    Attributes:
        status: `None` if no reply came.
        refused: It certainly had no effect.
        no_route: The sandbox's server is up, and has no such route.
        silent: The connection stayed open, but nothing came in time.
    """

    status: int | None = None
    refused = no_route = silent = False


class Gateway:
    """With no `session`, the URL is all that is known of the sandbox."""

    def __init__(self, name: str, url: str | None, session: Session | None, api_key: str) -> None:
        self.name = name
        self.secrets = {api_key}
        self._session = session
        self._headers = {"X-API-Key": api_key} if api_key else {}
        self._transports: PerProcess[dict[str | None, httpx.AsyncHTTPTransport]] = PerProcess(dict)
        self._url: httpx.URL | None = None
        self._proxy: str | None = None
        self.move_to(url)

    @property
    def in_use(self) -> bool:
        return bool(self._transports.get())

    def move_to(self, url: str | None) -> None:
        """After `None`, the next request waits until the control plane gives a URL."""
        try:
            self._url = httpx.URL(check_endpoint(url)) if url else None
        except (ValueError, httpx.InvalidURL):
            raise ProviderError(f"The endpoint of sandbox {self.name} is not a URL.") from None
        if self._url:
            self._proxy = proxy_for(self._url)
            self.secrets = self.secrets | _secrets_in(self._url.query.decode())

    async def when_ready(self, probe: Callable[[], Awaitable[T]], seconds: float) -> T:
        """A Session is `Ready` before the servers in it are, so a harmless request is repeated."""
        reason, pause = "", 0.05
        with anyio.move_on_after(seconds):
            while True:
                try:
                    return await probe()
                except ProviderError as error:
                    if not error.retryable:
                        raise
                    reason = f" {error}"
                await anyio.sleep(pause)
                pause = min(pause * 2, 1.0)
        message = f"Sandbox {self.name} was not ready within {seconds:g} s.{reason}"
        raise ProviderError(message, retryable=True)

    async def json(self, method: str, route: str, **request: Any) -> Json:
        async with self.open(method, route, **request) as response:
            return await self.read_json(response, route)

    async def read_json(self, response: httpx.Response, route: str) -> Json:
        if reply := parse_object(await read(response, _MAX_JSON_BYTES)):
            return reply
        error = GatewayError(f"Sandbox {self.name} gave no JSON for {route}.", retryable=True)
        error.status = response.status_code
        raise error

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        route: str,
        *,
        query: Sequence[tuple[str, str]] = (),
        headers: Mapping[str, str] | None = None,
        seconds: float = 60,
        **body: Any,
    ) -> AsyncIterator[httpx.Response]:
        """Send a request once. `seconds` is the longest silence; `body` is as for httpx."""
        base = await self._address()
        request = httpx.Request(
            method,
            _join(base, route, query),
            headers={**self._headers, **(headers or {})},
            extensions={"timeout": httpx.Timeout(seconds, connect=10).as_dict()},
            **body,
        )
        try:
            response = await self._transport().handle_async_request(request)
            try:
                if response.is_success:
                    if self._session:
                        self._session.has_answered()
                    yield response
                    return
                failure = self._refusal(route, response.status_code, await read(response, 2**16))
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except httpx.RequestError as error:
            failure = self._loss(route, error)
        raise await self._explain(failure, base)

    async def aclose(self) -> None:
        for transport in (self._transports.take() or {}).values():
            await transport.aclose()

    def _transport(self) -> httpx.AsyncHTTPTransport:
        transports, proxy = self._transports.get(), self._proxy
        if proxy not in transports:
            transports[proxy] = httpx.AsyncHTTPTransport(
                verify=tls_context(), limits=_LIMITS, proxy=proxy
            )
        return transports[proxy]

    async def _address(self) -> httpx.URL:
        pause = 0.0
        while not self._url:
            assert self._session
            await anyio.sleep(pause)
            self.move_to(await _loop.in_thread(self._session.locate))
            pause = min(pause * 2 + 0.05, 1.0)
        return self._url

    def _refusal(self, route: str, status: int, body: bytes) -> GatewayError:
        words = excerpt(body.decode(errors="replace"), self.secrets)
        error = GatewayError(
            f"Sandbox {self.name} answered {route} with HTTP {status}: {words}".rstrip(": "),
            retryable=status in (404, 408, 409, 429) or status >= 500,
        )
        error.status, error.refused = status, status < 500 and status != 408
        error.no_route = status == 405 or parse_object(body).get("detail", words) == "Not Found"
        error.retryable &= not error.no_route
        return error

    def _loss(self, route: str, cause: httpx.RequestError) -> GatewayError:
        words = excerpt(f"{type(cause).__name__} {cause}", self.secrets)
        error = GatewayError(f"Sandbox {self.name} did not answer {route}: {words}", retryable=True)
        error.refused = isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
        error.silent = isinstance(cause, httpx.ReadTimeout)
        if words == f"{type(cause).__name__} {cause}".strip():  # It may quote a garbled reply.
            error.__cause__ = cause
        return error

    async def _explain(self, failure: GatewayError, used: httpx.URL) -> SandboxError:
        """Only the control plane can tell a Session that ended or moved from a passing fault."""
        denied = failure.status in (401, 403)
        if self._session and (denied or failure.status in (404, 410) or failure.retryable):
            try:
                self.move_to(await _loop.in_thread(self._session.locate))
            except NotRunningError:
                self.move_to(None)
                if failure.refused:  # Any other request must not look as if it had no effect.
                    raise
            except (AuthError, ProviderError):
                pass  # The endpoint needs no control plane, so asking it again may still work.
            if self._url != used:
                failure.retryable, failure.no_route = True, False
                return failure
        if denied:
            advice = "api_key" if self._session else "api_key and the endpoint's query"
            return AuthError(f"{failure}. Check {advice}.")
        return failure


async def read(response: httpx.Response, limit: int) -> bytes:
    """The body, or its first `limit` bytes."""
    body = bytearray()
    async with contextlib.aclosing(response.aiter_bytes()) as chunks:  # type: ignore[type-var]
        async for chunk in chunks:
            body += chunk
            if len(body) > limit:
                break
    return bytes(body[:limit])


def _secrets_in(query: str) -> set[str]:
    """A short value of some other parameter may be a plain word, which output should keep."""
    pairs = [pair.partition("=") for pair in query.split("&")]
    values = {value for name, _, value in pairs if name == "Authorization" or len(value) >= 16}
    return {query, *values, *map(unquote, values)}


def _join(base: httpx.URL, route: str, query: Sequence[tuple[str, str]]) -> httpx.URL:
    """The endpoint's own query stays as it is, byte for byte."""
    path, _, own = base.raw_path.decode().partition("?")
    path = path.rstrip("/").removesuffix(WORKER_PREFIX) + route
    joined = "&".join(filter(None, (own, urlencode(query, errors="surrogateescape"))))
    return base.copy_with(raw_path=f"{path}?{joined}".removesuffix("?").encode())
