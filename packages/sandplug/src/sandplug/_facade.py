"""How a public method runs its operation: blocking or async, and inside a span."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._concurrency.drivers import ASYNC, BLOCKING, Driver, drive
from ._telemetry import Observation, Subject, observe
from ._wire.runtime import Runtime
from ._wire.state import SandboxState

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Runtime, P], Coroutine[Any, Any, T]]


class Facade:
    """The base of the classes whose methods are operations on one sandbox."""

    _span_prefix = ""

    def __init__(self, state: SandboxState, subject: Subject) -> None:
        self._state = state
        self._subject = subject
        self._blocking = Runtime.choose(state, BLOCKING)
        self._async = Runtime.choose(state, ASYNC)

    def _runtime(self, driver: Driver) -> Runtime:
        return self._async if driver is ASYNC else self._blocking

    def _do(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._observe(operation, args, kwargs) as seen:
            result = drive(operation(self._blocking, *args, **kwargs))
            seen.report(result)
            return result

    async def _ado(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._observe(operation, args, kwargs) as seen:
            result = await operation(self._async, *args, **kwargs)
            seen.report(result)
            return result

    def _observe(
        self, operation: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> AbstractContextManager[Observation]:
        def by_name() -> Mapping[str, object]:
            return inspect.signature(operation).bind(None, *args, **kwargs).arguments

        return observe(self._span_prefix + operation.__name__, self._subject, by_name)
