"""E2B sandboxes for sandplug. The SDK is imported on first use."""

from sandplug.provider import hookimpl

from ._provider import E2BProvider

__all__: list[str] = []


@hookimpl
def sandplug_providers() -> list[type[E2BProvider]]:
    return [E2BProvider]
