"""Makes a blocking method and its async twin from one operation."""

from __future__ import annotations

import inspect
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

    _describe(blocking, operation, name, operation.__doc__)
    _describe(awaitable, operation, f"a{name}", f"The async twin of `{name}`.")
    return blocking, awaitable


def _describe(method: Any, operation: Callable[..., Any], name: str, doc: str | None) -> None:
    """Unlike `functools.wraps`, this leaves no way back to the coroutine and its link."""
    signature = inspect.signature(operation, eval_str=True)
    parameters = list(signature.parameters.values())[1:]
    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = signature.replace(parameters=[receiver, *parameters])
    method.__annotations__ = {each.name: each.annotation for each in parameters}
    method.__annotations__["return"] = signature.return_annotation
    method.__name__, method.__qualname__, method.__doc__ = name, f"Sandbox.{name}", doc
