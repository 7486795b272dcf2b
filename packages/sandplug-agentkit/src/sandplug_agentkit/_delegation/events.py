"""What a delegated task reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sandplug import SandboxError


@dataclass(frozen=True)
class TaskStarted:
    """The first event. The task is submitted when the next one is asked for.

    Attributes:
        is_new: The sandbox was created for this task, so it holds no earlier work.
        replaced: An earlier task of this key ran in another sandbox, which is gone.
    """

    sandbox_id: str
    is_new: bool
    replaced: bool


@dataclass(frozen=True)
class Progress:
    """Text on the way to the result. `call_id` names the `ToolCall` of a tool's output."""

    text: str
    kind: Literal["message", "commentary", "reasoning", "tool_output"] = "message"
    call_id: str | None = None


@dataclass(frozen=True)
class ToolCall:
    """The agent in the sandbox calls one of its own tools. There is nothing for you to run."""

    id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class ToolResult:
    """It always follows the `ToolCall` with the same `id`."""

    id: str
    name: str
    output: Mapping[str, Any]


@dataclass(frozen=True)
class TaskResult:
    """The last event: the agent's whole answer."""

    text: str


TaskEvent = TaskStarted | Progress | ToolCall | ToolResult | TaskResult


class TaskFailedError(SandboxError):
    """The agent ended the task without success. `status` is its word for how, such as `failed`."""

    def __init__(self, message: str, status: str = "failed") -> None:
        super().__init__(message)
        self.status = status
