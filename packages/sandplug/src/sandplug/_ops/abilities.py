"""The operations that only some providers have."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import ConfigError, UnsupportedError
from .._provider.waiting import retrying
from .._results import Endpoint
from .._wire.envelope import Call
from .._wire.link import Link
from . import arguments, settings

T = TypeVar("T")

_RESUME_SECONDS = 120


async def snapshot(link: Link) -> str:
    """Save the sandbox's files, and return an id for the `snapshot` option."""
    snapshot_id: str = await link.driver.offload(_able(link, "snapshot").snapshot)
    return snapshot_id


async def endpoint(link: Link, port: int) -> Endpoint:
    """How to reach a port of the sandbox over HTTP."""
    if arguments.count(port, "port", least=1) > 65535:
        raise ConfigError(f"{port} is not a port: the highest is 65535.")
    find = functools.partial(_able(link, "endpoint").endpoint, port)
    found: Endpoint = await _insist(link, find)
    return found


async def extend(link: Link, ttl: float | str) -> None:
    """Make the sandbox end `ttl` from now."""
    seconds = arguments.seconds(ttl, "ttl")
    if not seconds:
        raise ConfigError("The ttl must be above 0. To end the sandbox now, use destroy().")
    await _insist(link, functools.partial(_able(link, "extend").extend, seconds))


async def pause(link: Link) -> None:
    """Suspend the sandbox and keep its files. Attaching to it resumes it."""
    await _insist(link, _able(link, "pause").pause)


async def resume(link: Link) -> None:
    """Wake a paused sandbox, and wait until it answers."""
    await _insist(link, _able(link, "pause").resume)
    if link.channel.capabilities.shell:
        await settings.when_ready(link, Call("base.sh", ("reply", ":")), _RESUME_SECONDS)


async def _insist(link: Link, call: Callable[[], T]) -> T:
    return await link.driver.offload(functools.partial(retrying, call))


def _able(link: Link, ability: str) -> Any:
    link.channel.check_open()
    if not getattr(link.channel.capabilities, ability):
        raise UnsupportedError(f"This sandbox's provider has no {ability}: see sb.capabilities.")
    return link.channel.connection
