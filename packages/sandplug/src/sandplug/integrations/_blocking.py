"""Lets an adapter write each method once, as a coroutine, and offer a blocking twin too."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

import anyio

from .. import Sandbox

T = TypeVar("T")


class _BlockingView:
    """A handle whose async methods call their blocking twins, and so never suspend."""

    def __init__(self, handle: object) -> None:
        self.handle = handle

    def __getattr__(self, name: str) -> Any:
        twin_name = name[1:].removesuffix("_")  # The twin of `wait` is `await_`.
        twin = getattr(self.handle, twin_name, None) if name.startswith("a") else None
        if twin is None:
            return getattr(self.handle, name)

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


def like(sandbox: Sandbox, handle: T) -> T:
    """A shell or a process, made to block if the operation's sandbox does."""
    return cast(T, _BlockingView(handle)) if isinstance(sandbox, _BlockingView) else handle


def unwrapped(sandbox: Sandbox) -> object:
    """The handle itself, which is the same in blocking and in async calls."""
    return sandbox.handle if isinstance(sandbox, _BlockingView) else sandbox


def shielded(sandbox: Sandbox) -> contextlib.AbstractContextManager[object]:
    """For cleaning up after a cancellation."""
    if isinstance(sandbox, _BlockingView):
        return contextlib.nullcontext()
    return anyio.CancelScope(shield=True)
