"""A backend for deepagents: `create_deep_agent(backend=SandplugBackend(sandbox))`."""

from __future__ import annotations

from deepagents.backends import protocol
from deepagents.backends.sandbox import BaseSandbox

from .. import OutcomeUnknownError, Sandbox
from . import _deepagents_files as operations
from ._blocking import block

__all__ = ["SandplugBackend"]


class SandplugBackend(BaseSandbox):
    """Gives a deep agent the commands and files of a sandbox, which stays the caller's to close.

    Timeouts and file problems are results for the model. A lost sandbox raises
    `SandboxGoneError`. The image needs no Python.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        if not isinstance(sandbox, Sandbox):
            raise TypeError("SandplugBackend takes the `sb` of `with create_sandbox() as sb`.")
        self.sandbox = sandbox

    @property
    def id(self) -> str:
        return self.sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> protocol.ExecuteResponse:
        return block(_execute, self.sandbox, command, timeout)

    async def aexecute(
        self, command: str, *, timeout: int | None = None
    ) -> protocol.ExecuteResponse:
        return await _execute(self.sandbox, command, timeout)

    def ls(self, path: str) -> protocol.LsResult:
        return block(operations.ls, self.sandbox, path)

    async def als(self, path: str) -> protocol.LsResult:
        return await operations.ls(self.sandbox, path)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        return block(operations.read, self.sandbox, file_path, offset, limit)

    async def aread(
        self, file_path: str, offset: int = 0, limit: int = 2000
    ) -> protocol.ReadResult:
        return await operations.read(self.sandbox, file_path, offset, limit)

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        return block(operations.write, self.sandbox, file_path, content)

    async def awrite(self, file_path: str, content: str) -> protocol.WriteResult:
        return await operations.write(self.sandbox, file_path, content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        return block(operations.edit, self.sandbox, file_path, old_string, new_string, replace_all)

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        return await operations.edit(self.sandbox, file_path, old_string, new_string, replace_all)

    def delete(self, file_path: str) -> protocol.DeleteResult:
        return block(operations.delete, self.sandbox, file_path)

    async def adelete(self, file_path: str) -> protocol.DeleteResult:
        return await operations.delete(self.sandbox, file_path)

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        return block(operations.glob, self.sandbox, pattern, path)

    async def aglob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        return await operations.glob(self.sandbox, pattern, path)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> protocol.GrepResult:
        return block(operations.grep, self.sandbox, pattern, path, glob, max_count, self._skipped)

    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> protocol.GrepResult:
        return await operations.grep(self.sandbox, pattern, path, glob, max_count, self._skipped)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        return block(operations.upload, self.sandbox, files)

    async def aupload_files(
        self, files: list[tuple[str, bytes]]
    ) -> list[protocol.FileUploadResponse]:
        return await operations.upload(self.sandbox, files)

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        return block(operations.download, self.sandbox, paths)

    async def adownload_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        return await operations.download(self.sandbox, paths)

    @property
    def _skipped(self) -> tuple[str, ...]:
        return getattr(self, "grep_exclude_dirs", ())  # Early 0.7 releases lack it.


async def _execute(sandbox: Sandbox, command: str, timeout: int | None) -> protocol.ExecuteResponse:
    try:
        result = await sandbox.aexecute(command, timeout=timeout)
    except OutcomeUnknownError as error:
        return protocol.ExecuteResponse(output=str(error), exit_code=None)
    notice = "\n[The command timed out and was killed.]" * result.timed_out
    return protocol.ExecuteResponse(result.output + notice, result.exit_code, result.truncated)
