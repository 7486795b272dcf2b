"""LangSmith sandboxes as a sandplug provider."""

from sandplug.provider import hookimpl

from ._provider import LangSmithProvider

__all__: list[str] = []


@hookimpl
def sandplug_providers() -> list[type[LangSmithProvider]]:
    return [LangSmithProvider]
