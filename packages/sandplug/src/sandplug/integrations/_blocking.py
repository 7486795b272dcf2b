"""Lets an adapter write each method once, as a coroutine, and offer a blocking twin too."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

from .. import Sandbox

T = TypeVar("T")


class _BlockingView:
    """A sandbox whose async methods call their blocking twins, and so never suspend."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def __getattr__(self, name: str) -> Any:
        twin = getattr(self._sandbox, name[1:], None) if name.startswith("a") else None
        if twin is None:
            return getattr(self._sandbox, name)

        async def call(*args: Any, **kwargs: Any) -> Any:
            return twin(*args, **kwargs)

        return call


def block(operation: Callable[..., Coroutine[Any, Any, T]], sandbox: Sandbox, *args: Any) -> T:
    """Finish `operation(sandbox, *args)`, which may await only the sandbox, without a loop."""
    steps = operation(cast(Sandbox, _BlockingView(sandbox)), *args)
    try:
        steps.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    steps.close()
    raise RuntimeError(f"{operation.__name__} awaited something other than its sandbox.")
