"""The data plane: the way to a port of a container or browser sandbox."""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from sandplug import (
    ConfigError,
    Endpoint,
    OutcomeUnknownError,
    OutputLimitError,
    ProviderError,
    SandboxGoneError,
    UnsupportedError,
)
from sandplug.provider import PerProcess, error_for_status

from . import _kinds, _tokens
from ._service import Service, ticks, tls_context

if TYPE_CHECKING:
    import httpx

_MAX_BODY_BYTES = 64 * 2**20
_ROUTING = "X-Sandbox-Routing-Token"
_DEVTOOLS_PORT = 9222
_URL_SYNTAX = "/?&=%:@!$'()*+,;"


class Ports:
    """We send requests ourselves: the SDK's `send_command` has no timeout and drops the status."""

    def __init__(self, service: Service, describe: Callable[[], Any], variant: str) -> None:
        self._options = service.options
        self._describe = describe
        self._variant = variant
        self._access = _tokens.Cached(functools.partial(_tokens.access_token, service))
        self._route = _tokens.Cached(self._find_route)
        self._http = PerProcess(_new_client)
        self._closed = False

    def endpoint(self, port: int) -> Endpoint:
        if not _kinds.CAPABILITIES[self._variant].endpoint:
            raise UnsupportedError("On vertex, only kind=container and kind=browser have ports.")
        if self._closed:
            raise SandboxGoneError("This handle on the sandbox is closed.")
        (token, token_ends), (route, route_ends) = self._access.get(), self._route.get()
        headers = {
            "Authorization": f"Bearer {token}",
            _ROUTING: route.routing_token,
            "X-Sandbox-Port": str(port),
        }
        expires = min(filter(None, (token_ends, route_ends)), default=None)
        return Endpoint(self._base_url(route, port), headers, expires)

    def request(
        self,
        method: str,
        path: str,
        port: int,
        timeout: float,
        headers: Mapping[str, str],
        **parts: Any,
    ) -> httpx.Response:
        deadline = time.monotonic() + timeout
        for is_last in (False, True):
            endpoint, client = self.endpoint(port), self._http.get()
            request = client.build_request(
                method,
                f"{endpoint.url}/{quote(path.lstrip('/'), safe=_URL_SYNTAX)}",
                headers=headers,
                timeout=max(deadline - time.monotonic(), 0.1),
                **parts,
            )
            request.headers.update(endpoint.headers)
            reply = _send(client, request, deadline)
            if reply.status_code != 401 or is_last:  # A 401 means that nothing was done.
                break
            self.forget_tokens()
        if reply.status_code in (404, 502, 503):  # The router's words for a sandbox that is gone.
            try:
                self._describe()
            except ProviderError:
                return reply
        return reply

    def browser_socket(self, port: int, timeout: float) -> Endpoint:
        deadline = time.monotonic() + timeout
        for _ in ticks(timeout):  # The browser starts after its sandbox.
            left = max(deadline - time.monotonic(), 1)
            reply = self.request("GET", "/cdp_ws_endpoint", port, left, {})
            if reply.status_code not in (502, 503):
                break
        message = f"The sandbox answered {reply.status_code} when asked for its browser"
        if reply.status_code in (401, 403, 502, 503):
            raise error_for_status(
                reply.status_code, message, credentials="service_account or token_source"
            )
        try:
            path = json.loads(reply.content)["endpoint"].lstrip("/")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UnsupportedError(f"{message}, and named none. Use kind=browser.") from None
        found = self.endpoint(port)
        token = found.headers["Authorization"].removeprefix("Bearer ")
        protocols = f"v1.stream, {token}, {found.headers[_ROUTING]}, {_DEVTOOLS_PORT}"
        url = f"ws{found.url.removeprefix('http')}/{path}"
        return Endpoint(url, {"Sec-WebSocket-Protocol": protocols}, found.expires)

    def forget_tokens(self) -> None:
        self._access.forget()
        self._route.forget()

    def close(self) -> None:
        self._closed = True
        if client := self._http.take():
            client.close()

    def _find_route(self) -> tuple[Any, str]:
        route = self._describe().connection_info
        if not (route and route.routing_token):
            raise ProviderError(
                "Vertex AI gives no route to this sandbox. If it is paused, resume it.",
                retryable=True,
            )
        return route, route.routing_token

    def _base_url(self, route: Any, port: int) -> str:
        if self._options.psc_endpoint:
            return f"http://{self._options.psc_endpoint}:{port}"
        if route.load_balancer_hostname:
            return f"https://{route.load_balancer_hostname}"
        if route.load_balancer_ip:
            return f"http://{route.load_balancer_ip}"
        raise ConfigError(
            "This sandbox's ports are private. Set psc_endpoint to the host of a forwarding rule "
            f"that targets {route.service_attachment}."
        )


def _new_client() -> httpx.Client:
    import httpx

    return httpx.Client(limits=httpx.Limits(), verify=tls_context())


def _send(client: httpx.Client, request: httpx.Request, deadline: float) -> httpx.Response:
    """The deadline covers the whole reply, whereas httpx's timeout is for each read."""
    import httpx

    body = bytearray()
    try:
        reply = client.send(request, stream=True)
        try:
            for piece in reply.iter_bytes():
                body += piece
                if len(body) > _MAX_BODY_BYTES:
                    raise OutputLimitError("The reply is over 64 MiB. Stream it from endpoint().")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("timed out")
        finally:
            reply.close()
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise ProviderError(f"Cannot reach the sandbox: {error}", retryable=True) from error
    except httpx.LocalProtocolError as error:
        raise ConfigError(f"That is no valid HTTP request: {error}") from error
    except httpx.RequestError as error:
        raise OutcomeUnknownError(
            f"No whole reply came from the sandbox ({type(error).__name__}). The request took "
            "effect once or not at all."
        ) from error
    if reply.headers.pop("content-encoding", None):  # The body is decoded already.
        reply.headers.pop("content-length", None)
    without_tokens = httpx.Request(request.method, request.url)
    return httpx.Response(
        reply.status_code, headers=reply.headers, content=bytes(body), request=without_tokens
    )
