"""What `sb.native` is on vertex."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import anyio.to_thread

from sandplug import ConfigError, Endpoint

from ._ports import Ports
from ._service import Service

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")


class VertexHandle:
    """What only Vertex AI offers. Get it from `sb.native`."""

    def __init__(self, service: Service, describe: Callable[[], Any], ports: Ports) -> None:
        self._service = service
        self._describe = describe
        self._ports = ports

    @property
    def client(self) -> Any:
        """The SDK's `agentplatform.Client`, in which the sandbox's name is `sb.id`."""
        return self._service.client

    def describe(self) -> Any:
        """The SDK's `SandboxEnvironment`, as it is now."""
        return self._describe()

    def request(
        self,
        method: str,
        path: str = "/",
        *,
        port: int = 8080,
        timeout: float = 60,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        content: bytes | str | None = None,
        json: Any = None,
    ) -> httpx.Response:
        """Send an HTTP request to a port. Any status is a result, and no redirect is followed.

        Raises:
            OutcomeUnknownError: It was sent, but no whole reply came within `timeout` seconds.
            OutputLimitError: The reply is over 64 MiB.
        """
        _check(port, timeout)
        if not isinstance(content, bytes | str | None) or not (content is None or json is None):
            raise ConfigError("Give a request either content, as bytes or text, or json.")
        return self._ports.request(
            method, path, port, timeout, headers or {}, params=params, content=content, json=json
        )

    def browser_socket(self, *, port: int = 8080, timeout: float = 60) -> Endpoint:
        """The WebSocket URL and headers of the browser's DevTools, once the browser is up."""
        _check(port, timeout)
        return self._ports.browser_socket(port, timeout)

    async def arequest(self, method: str, path: str = "/", **keywords: Any) -> httpx.Response:
        """The async twin of `request`."""
        return await _in_thread(functools.partial(self.request, method, path, **keywords))

    async def abrowser_socket(self, *, port: int = 8080, timeout: float = 60) -> Endpoint:
        """The async twin of `browser_socket`."""
        return await _in_thread(functools.partial(self.browser_socket, port=port, timeout=timeout))


def _check(port: int, timeout: float) -> None:
    if not (isinstance(port, int) and 1 <= port <= 65535):
        raise ConfigError(f"{port!r} is not a port: expected a number from 1 to 65535.")
    if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ConfigError(f"The timeout must be a number of seconds above 0, not {timeout!r}.")


async def _in_thread(call: Callable[[], T]) -> T:
    limiter = anyio.CapacityLimiter(math.inf)
    return await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=limiter)
