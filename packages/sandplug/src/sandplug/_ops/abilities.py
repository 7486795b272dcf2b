"""The operations that only some providers have."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._errors import ConfigError, UnsupportedError
from .._provider.waiting import retrying
from .._results import Endpoint
from .._wire.envelope import Call
from .._wire.runtime import Runtime
from . import arguments, settings

T = TypeVar("T")

_RESUME_SECONDS = 120


async def snapshot(runtime: Runtime, labels: Mapping[str, str] | None) -> str:
    take: Callable[[], str] = _able(runtime, "snapshot").snapshot
    if labels:
        if not (labeller := runtime.state.abilities.snapshot_labels):
            raise UnsupportedError("This sandbox's provider cannot label a snapshot.")
        take = functools.partial(labeller.labelled_snapshot, arguments.labels(labels))
    return await runtime.driver.offload(take)


async def denied_hosts(runtime: Runtime) -> list[str]:
    runtime.state.check_open()
    if not (denials := runtime.state.abilities.denials):
        raise UnsupportedError("This sandbox's provider does not tell which hosts it refused.")
    return list(await _insist(runtime, denials.denied_hosts))


async def endpoint(runtime: Runtime, port: int) -> Endpoint:
    if arguments.count(port, "port", least=1) > 65535:
        raise ConfigError(f"{port} is not a port: the highest is 65535.")
    find = functools.partial(_able(runtime, "endpoint").endpoint, port)
    found: Endpoint = await _insist(runtime, find)
    return found


async def extend(runtime: Runtime, ttl: float | str) -> None:
    seconds = arguments.seconds(ttl, "ttl")
    if not seconds:
        raise ConfigError("The ttl must be above 0. To end the sandbox now, use destroy().")
    await _insist(runtime, functools.partial(_able(runtime, "extend").extend, seconds))


async def pause(runtime: Runtime) -> None:
    controls, lease = _able(runtime, "pause"), runtime.state.lease

    def pause_sandbox() -> None:
        if lease:
            lease.suspend()
        runtime.state.drop_idle_streams()
        try:
            retrying(controls.pause)
        except Exception:
            if lease:
                lease.restore()
            raise

    await runtime.driver.offload(pause_sandbox)


async def resume(runtime: Runtime) -> None:
    await _insist(runtime, _able(runtime, "pause").resume)
    if runtime.state.capabilities.shell:
        await settings.when_ready(runtime, Call("base.sh", (":",)), _RESUME_SECONDS)
    if runtime.state.lease:
        await runtime.driver.offload(runtime.state.lease.restore)


async def _insist(runtime: Runtime, call: Callable[[], T]) -> T:
    return await runtime.driver.offload(functools.partial(retrying, call))


def _able(runtime: Runtime, ability: str) -> Any:
    runtime.state.check_open()
    if not getattr(runtime.state.capabilities, ability):
        raise UnsupportedError(f"This sandbox's provider has no {ability}: see sb.capabilities.")
    return runtime.state.abilities.controls
