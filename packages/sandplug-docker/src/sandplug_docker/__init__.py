"""sandplug's provider for Docker, and for other engines that serve its API, such as Podman."""

from typing import Any

from sandplug.provider import Provider, hookimpl

from ._provider import DockerProvider

__all__ = ["DockerProvider"]


@hookimpl
def sandplug_providers() -> list[type[Provider[Any]]]:
    return [DockerProvider]
