"""Makes a connection of any object that has `id` and `execute`."""

from __future__ import annotations

import inspect
import math
import subprocess
from collections.abc import Callable
from typing import Any

from .._errors import ConfigError, ProviderError, SandboxError
from .abilities import SupportsAsync
from .connection import Connection, Limits, Reply, Request
from .translation import AmbiguousFailure, translating


class WrappedBackend(Connection):
    def __init__(self, backend: Any, limits: Limits) -> None:
        self.id = str(backend.id)
        self.native = backend
        self.limits = limits
        self._execute = _caller(backend.execute)

    def run(self, request: Request) -> Reply:
        with translating(_translate):
            return _reply(self._execute(request))

    def destroy(self) -> None:
        """The backend is not ours to end."""


class AsyncWrappedBackend(WrappedBackend, SupportsAsync):
    def __init__(self, backend: Any, limits: Limits) -> None:
        super().__init__(backend, limits)
        self._aexecute = _caller(backend.aexecute)

    async def arun(self, request: Request) -> Reply:
        with translating(_translate):
            return _reply(await self._aexecute(request))


def connect(backend: Any, limits: Limits) -> Connection:
    if not hasattr(backend, "id") or not callable(getattr(backend, "execute", None)):
        raise ConfigError(f"A backend needs id and execute(); {type(backend).__name__} lacks one.")
    if inspect.iscoroutinefunction(backend.execute):
        raise ConfigError("A backend's execute() must block. Name its async form aexecute().")
    has_async = callable(getattr(backend, "aexecute", None))
    return (AsyncWrappedBackend if has_async else WrappedBackend)(backend, limits)


def _caller(method: Callable[..., Any]) -> Callable[[Request], Any]:
    try:
        takes_timeout = "timeout" in inspect.signature(method).parameters
    except (TypeError, ValueError):
        takes_timeout = False
    if takes_timeout:
        return lambda request: method(request.command, timeout=math.ceil(request.timeout))
    return lambda request: method(request.command)


def _reply(response: Any) -> Reply:
    """The frame in the output tells more than `exit_code` and `truncated` could."""
    output = getattr(response, "output", 0)
    if not isinstance(output, str | bytes | None):
        raise ProviderError("The backend's execute() must return an object with .output as text.")
    return Reply(output or "")


def _translate(error: Exception) -> SandboxError:
    lost = isinstance(error, ConnectionError | TimeoutError | subprocess.TimeoutExpired)
    # subprocess's errors quote the command, which holds variables and file contents.
    detail = "" if isinstance(error, subprocess.SubprocessError) else f": {str(error)[:200]}"
    return AmbiguousFailure(f"The backend raised {type(error).__name__}{detail}", retryable=lost)
