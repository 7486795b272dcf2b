"""sandplug's provider for Kubernetes: one pod for each sandbox."""

from typing import Any

from sandplug.provider import Provider, hookimpl

from ._provider import KubernetesProvider

__all__ = ["KubernetesProvider"]


@hookimpl
def sandplug_providers() -> list[type[Provider[Any]]]:
    return [KubernetesProvider]
