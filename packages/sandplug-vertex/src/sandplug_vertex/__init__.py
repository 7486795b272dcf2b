"""Vertex AI Agent Engine sandboxes for sandplug."""

from sandplug.provider import hookimpl

from ._handle import VertexHandle
from ._housekeeping import Resource, delete_resource, list_resources
from ._provider import VertexProvider

__all__ = ["Resource", "VertexHandle", "delete_resource", "list_resources"]


@hookimpl
def sandplug_providers() -> list[type[VertexProvider]]:
    return [VertexProvider]
