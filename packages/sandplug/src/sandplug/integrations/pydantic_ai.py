"""A workspace for Pydantic AI: `agent.run(prompt, workspace=SandplugWorkspace(spec))`."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
from collections.abc import AsyncIterator, Mapping, Sequence
from importlib import resources
from typing import Any, Self

import anyio
from pydantic_ai.workspaces import protocol

from .. import ConfigError, FileInfo, OutputLimitError, Sandbox, SandboxGoneError, aopen_sandbox
from ._attaching import attach_options

__all__ = ["SandplugWorkspace"]

_PROVIDER = "sandplug"
_MAX_OUTPUT = 64 * 2**20
_TOO_MANY_LINKS = 40  # An exit code of realpath.sh.


class SandplugWorkspace:
    """A sandbox that starts at its first use and, as Pydantic AI asks, outlives the run.

    Use it in `async with` to destroy it afterwards, or call `destroy()`. Otherwise it lasts
    until its `ttl`, and `ref` finds it again from any process.

    Args:
        spec: A config string, as for `create_sandbox`.
        ref: The `ref` of an earlier workspace with this spec, to continue in.
        **options: As for `create_sandbox`. With `keep=False` it ends with this process.
    """

    def __init__(
        self, spec: str | None = None, *, ref: protocol.WorkspaceRef | None = None, **options: Any
    ) -> None:
        if ref is not None and ref.provider != _PROVIDER:
            raise ConfigError(f"The ref belongs to {ref.provider!r}, not to {_PROVIDER!r}.")
        self._spec, self._options, self._ref = spec, options, ref
        self._sandbox: Sandbox | None = None
        self._opening = anyio.Lock()
        self._working_dir: str | None = None

    @property
    def ref(self) -> protocol.WorkspaceRef | None:
        """`None` until the sandbox exists. Its `id` is the sandbox's uri."""
        return self._ref

    async def sandbox(self) -> Sandbox:
        """The sandbox itself, for all that a workspace does not offer."""
        async with self._opening:
            if self._sandbox is None:
                # The ref must survive a cancellation that comes during the create.
                with anyio.CancelScope(shield=True):
                    self._sandbox = await self._open()
                    uri = self._sandbox.uri
                    self._ref = self._ref or protocol.WorkspaceRef(provider=_PROVIDER, id=uri)
            assert self._sandbox
            return self._sandbox

    async def destroy(self) -> None:
        """End the sandbox, if there is one. It is safe to repeat."""
        with anyio.CancelScope(shield=True), contextlib.suppress(SandboxGoneError):
            if self._ref or self._opening.locked():
                await (await self.sandbox()).adestroy()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Destroys a sandbox that this workspace created, and disconnects from any other."""
        if self._sandbox and self._sandbox.is_new and not self._options.get("keep"):
            await self._sandbox.adestroy()
        elif self._sandbox:
            sandbox, self._sandbox = self._sandbox, None  # The next use attaches again.
            await sandbox.aclose()

    async def working_dir(self) -> str:
        if self._working_dir is None:
            async with self._in_use() as sandbox:
                printed = (await sandbox.arun("pwd -P", check=True)).stdout
            self._working_dir = printed.decode(errors="surrogateescape").removesuffix("\n")
        return self._working_dir

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> protocol.CommandResult:
        return await self.run_in_directory(command, cwd=".", shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: str | Sequence[str],
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> protocol.CommandResult:
        if isinstance(command, str) != bool(shell):
            raise TypeError("Pass a string with shell=True, or a list of arguments without it.")
        protocol.validate_timeout(timeout)
        async with self._in_use() as sandbox:
            try:
                result = await sandbox.arun(
                    command, cwd=cwd, env=env, timeout=timeout or 0, max_output=_MAX_OUTPUT
                )
            except OutputLimitError as error:
                message = f"The output is over {_MAX_OUTPUT} bytes, or was lost. Send it to a file."
                raise protocol.WorkspaceOutputLimitError(message, limit=_MAX_OUTPUT) from error
        stdout, stderr = (each.decode(errors="replace") for each in (result.stdout, result.stderr))
        if result.timed_out:
            message = f"The command timed out after {timeout} seconds."
            raise protocol.WorkspaceTimeoutError(message, stdout=stdout, stderr=stderr)
        return protocol.CommandResult(exit_code=result.exit_code, stdout=stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        async with self._in_use() as sandbox:
            return await sandbox.aread_bytes(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._in_use() as sandbox:
            await sandbox.awrite(path, data)

    async def stat(self, path: str) -> protocol.FileEntry:
        async with self._in_use() as sandbox:
            return _entry(await sandbox.astat(path))

    async def list_dir(self, path: str) -> Sequence[protocol.FileEntry]:
        async with self._in_use() as sandbox:
            listing = await sandbox.als(path)
        if listing.truncated:
            raise protocol.WorkspaceError(f"{path} cannot be listed whole. {listing.warning}")
        return [_entry(each) for each in listing]

    async def make_dir(self, path: str) -> None:
        async with self._in_use() as sandbox:
            await sandbox.amkdir(path, parents=True, exist_ok=True)

    async def remove(self, path: str) -> None:
        # Links above the last name could lead to the working directory by another way.
        parent, name = posixpath.split(path.rstrip("/") or "/")
        target = posixpath.normpath(posixpath.join(await self.realpath(parent), name))
        if f"{await self.working_dir()}/".startswith(target.rstrip("/") + "/"):
            raise ValueError(f"Refusing to remove {path!r}, which holds the working directory.")
        async with self._in_use() as sandbox:
            await sandbox.aremove(path, recursive=True)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except (TimeoutError, ConnectionError):
            raise
        except OSError:
            return False
        return True

    async def realpath(self, path: str) -> str:
        script = resources.files(__package__).joinpath("realpath.sh").read_text()
        absolute = posixpath.join(await self.working_dir(), path)
        async with self._in_use() as sandbox:
            result = await sandbox.arun(["/bin/sh", "-c", script, "sh", absolute])
        if result.exit_code:
            number = errno.ELOOP if result.exit_code == _TOO_MANY_LINKS else errno.EIO
            raise OSError(number, os.strerror(number), path)
        return result.stdout.decode(errors="surrogateescape")

    async def _open(self) -> Sandbox:
        if self._ref is None:
            return await aopen_sandbox(self._spec, **{"keep": True, **self._options})
        return await aopen_sandbox(
            self._ref.id, **attach_options(self._ref.id, self._spec, self._options)
        )

    @contextlib.asynccontextmanager
    async def _in_use(self) -> AsyncIterator[Sandbox]:
        try:
            yield self._sandbox or await self.sandbox()
        except SandboxGoneError as error:
            raise protocol.WorkspaceUnavailableError(str(error)) from error


def _entry(info: FileInfo) -> protocol.FileEntry:
    return protocol.FileEntry(
        name=posixpath.basename(info.path),
        path=info.path,
        is_dir=info.is_dir,
        size=None if info.is_dir else info.size,
    )
