"""Modal sandboxes for sandplug. The SDK is imported on first use."""

from sandplug.provider import hookimpl

from ._provider import ModalProvider

__all__: list[str] = []


@hookimpl
def sandplug_providers() -> list[type[ModalProvider]]:
    return [ModalProvider]
