"""Runloop devboxes as a sandplug provider."""

from sandplug.provider import hookimpl

from ._provider import RunloopProvider

__all__: list[str] = []


@hookimpl
def sandplug_providers() -> list[type[RunloopProvider]]:
    return [RunloopProvider]
