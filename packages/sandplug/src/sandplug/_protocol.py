"""The smallest description of a sandbox."""

from typing import Protocol, runtime_checkable

from ._results import ExecuteResponse


@runtime_checkable
class SandboxBackendProtocol(Protocol):
    """Something that runs shell commands. It will never have more than these three members."""

    @property
    def id(self) -> str: ...

    def execute(self, command: str, *, timeout: float | None = None) -> ExecuteResponse: ...

    async def aexecute(self, command: str, *, timeout: float | None = None) -> ExecuteResponse: ...
