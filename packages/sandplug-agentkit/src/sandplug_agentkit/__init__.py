"""Volcengine and BytePlus AgentKit sandboxes, and delegation to the agent inside one."""

from sandplug.provider import hookimpl

from ._delegation.delegate import Delegate
from ._delegation.events import (
    Progress,
    TaskEvent,
    TaskFailedError,
    TaskResult,
    TaskStarted,
    ToolCall,
    ToolResult,
)
from ._provider import AgentKitProvider

__all__ = [
    "Delegate",
    "Progress",
    "TaskEvent",
    "TaskFailedError",
    "TaskResult",
    "TaskStarted",
    "ToolCall",
    "ToolResult",
]


@hookimpl
def sandplug_providers() -> list[type[AgentKitProvider]]:
    return [AgentKitProvider]
