"""Daytona sandboxes for sandplug. The SDK is imported on first use."""

from sandplug.provider import hookimpl

from ._provider import DaytonaProvider

__all__: list[str] = []


@hookimpl
def sandplug_providers() -> list[type[DaytonaProvider]]:
    return [DaytonaProvider]
