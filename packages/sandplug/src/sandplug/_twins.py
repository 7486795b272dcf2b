"""Makes a blocking method and its async twin from one operation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._drivers import ASYNC, Driver, drive
from ._telemetry import observe
from ._wire.link import Link

P = ParamSpec("P")
T = TypeVar("T")


class Linked:
    """An object whose methods are operations."""

    _blocking: Link
    _async: Link
    _provider_name: str

    def _link(self, driver: Driver) -> Link:
        return self._async if driver is ASYNC else self._blocking


def twins(
    operation: Callable[Concatenate[Link, P], Coroutine[Any, Any, T]],
) -> tuple[
    Callable[Concatenate[Linked, P], T], Callable[Concatenate[Linked, P], Coroutine[Any, Any, T]]
]:
    name = operation.__name__

    def blocking(self: Linked, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with observe(name, self._provider_name, self._blocking.channel.connection.id) as seen:
            result = drive(operation(self._blocking, *args, **kwargs))
            seen.report(result)
            return result

    async def awaitable(self: Linked, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with observe(name, self._provider_name, self._async.channel.connection.id) as seen:
            result = await operation(self._async, *args, **kwargs)
            seen.report(result)
            return result

    functools.update_wrapper(blocking, operation)
    functools.update_wrapper(awaitable, operation)
    awaitable.__name__ = awaitable.__qualname__ = f"a{name}"
    awaitable.__doc__ = f"The async twin of `{name}`."
    return blocking, awaitable
