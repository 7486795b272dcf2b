"""A client for the OpenAI Agents SDK: `SandboxRunConfig(client=SandplugSandboxClient(spec))`."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import re
import shlex
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from agents.sandbox import errors
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import (
    BaseSandboxSession,
    SandboxSession,
    SandboxSessionState,
    pty_types,
)
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.session.tar_workspace import shell_tar_exclude_args
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User
from agents.sandbox.util import tar_utils

from .. import (
    CommandError,
    RunResult,
    Sandbox,
    SandboxError,
    SandboxGoneError,
    UnsupportedError,
    aopen_sandbox,
)
from ._attaching import attach_options
from ._jobs import PLAIN_TERMINAL, ClosedInputError, Jobs, Progress, UnknownJobError
from ._users import write_as

__all__ = ["SandplugSandboxClient"]

logger = logging.getLogger("sandplug")
_MAX_ARCHIVE_BYTES = 2**30
_CHANGED = re.compile(rb"tar: .*: [Ff]ile (changed as|removed before) we read it")


class _State(SandboxSessionState):
    """A stored format.

    `owned` means that the sandbox was created for the session, and `in_workdir` that the
    workspace's root is wherever the sandbox starts.
    """

    type: Literal["sandplug"] = "sandplug"
    uri: str = ""
    owned: bool = True
    in_workdir: bool = False


class _Session(BaseSandboxSession):
    state: _State

    def __init__(self, sandbox: Sandbox, state: _State, *, preserved: bool) -> None:
        self.sandbox, self.state = sandbox, state
        self._started = self._has_root = False
        self._jobs = Jobs()
        self._set_start_state_preserved(preserved)

    async def _prepare_backend_workspace(self) -> None:
        await self.sandbox.amkdir(self.state.manifest.root, parents=True, exist_ok=True)
        self._has_root = True

    async def _after_start(self) -> None:
        self._started = True

    async def _shutdown_backend(self) -> None:
        self._started = False
        await (self.sandbox.adestroy() if self.state.owned else self.sandbox.aclose())

    async def running(self) -> bool:
        """The runner starts a session that is not running, which is what fills its workspace."""
        try:
            return self._started and (await self.sandbox.astat("/")).is_dir
        except SandboxGoneError:
            return False

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None
    ) -> ExecResult:
        argv, user = _without_sudo(command)
        with _transport_errors(command):
            env = await self.state.manifest.environment.resolve()
            try:
                result = await self.sandbox.arun(
                    argv, cwd=self._cwd(), env=env, user=user, timeout=timeout or 0
                )
            except UnsupportedError as error:
                if not user:
                    raise
                # The SDK expects what sudo would do for a user that it refuses.
                return ExecResult(stdout=b"", stderr=f"{error}\n".encode(), exit_code=1)
        if result.timed_out:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        return ExecResult(stdout=result.stdout, stderr=result.stderr, exit_code=result.exit_code)

    def _cwd(self) -> str | None:
        """A resumed session is asked whether its root exists before that is made."""
        is_there = self._has_root or self.state.workspace_root_ready
        return self.state.manifest.root if is_there else None

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        """`timeout` has no effect, as in the SDK's own sessions."""
        argv, name = _without_sudo(self._prepare_exec_command(*command, shell=shell, user=user))
        env = await self.state.manifest.environment.resolve()
        spawn = functools.partial(
            self.sandbox.aspawn,
            argv,
            cwd=self._cwd(),
            env=PLAIN_TERMINAL | env if tty else env,
            user=name,
            pty=tty,
        )
        wanted = 10_000 if yield_time_s is None else int(yield_time_s * 1000)
        seconds = pty_types.clamp_pty_yield_time_ms(wanted) / 1000
        with _transport_errors(command):
            progress = await self._jobs.start(
                self.sandbox, spawn, seconds, tty=tty, takes_input=tty
            )
        return _update(progress, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        milliseconds = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=int((yield_time_s or 0) * 1000), input_empty=not chars
        )
        with _transport_errors(["write_stdin"]):
            try:
                if chars:
                    await self._jobs.write(self.sandbox, session_id, chars)
                progress = await self._jobs.collect(self.sandbox, session_id, milliseconds / 1000)
            except UnknownJobError:
                raise errors.PtySessionNotFoundError(session_id=session_id) from None
            except (ClosedInputError, BrokenPipeError):
                # The SDK knows this case by these words.
                raise RuntimeError("stdin is not available for this process") from None
        return _update(progress, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        try:
            await self._jobs.stop_all(self.sandbox)
        except SandboxError as error:  # The snapshot and the shutdown that follow matter more.
            logger.warning("A command in sandbox %s may still run: %s", self.sandbox.id, error)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        if user is None:
            target = await self._validate_path_access(path)
        else:
            target = await self._check_read_with_exec(path, user=user)
        try:
            return io.BytesIO(await self.sandbox.aread_bytes(target))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except (OSError, SandboxError) as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        content = _content(data, path)
        if user is None:
            target = await self._validate_path_access(path, for_write=True)
        else:
            target = await self._check_write_with_exec(path, user=user)
        try:
            if user is None:
                await self.sandbox.awrite(target, content)
            else:
                name = user if isinstance(user, str) else user.name
                await write_as(self.sandbox, target.as_posix(), content, name)
        except (OSError, SandboxError) as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        root = self._workspace_root_path()
        skipped = shlex.split(
            " ".join(shell_tar_exclude_args(self._persist_workspace_skip_relpaths()))
        )
        try:
            packed = await self.sandbox.arun(
                ["tar", *skipped, "-cf", "-", "."],
                cwd=root,
                env={"LC_ALL": "C"},
                max_output=_MAX_ARCHIVE_BYTES,
            )
            if packed.exit_code and not _only_saw_changes(packed):
                raise CommandError(packed)
        except (OSError, SandboxError) as error:
            raise errors.WorkspaceArchiveReadError(path=root, cause=error) from error
        return io.BytesIO(packed.stdout)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self._workspace_root_path()
        archive = _content(data, root)
        try:
            # Links may point anywhere, as a virtual environment's do: they resolve in the sandbox.
            tar_utils.validate_tar_bytes(archive)
            await self.sandbox.amkdir(root, parents=True, exist_ok=True)
            archive = tar_utils.prepare_tar_bytes_for_hydration(archive)
            await self.sandbox.arun(["tar", "-xf", "-"], cwd=root, stdin=archive, check=True)
        except (OSError, SandboxError, tar_utils.UnsafeTarMemberError) as error:
            raise errors.WorkspaceArchiveWriteError(path=root, cause=error) from error


class SandplugSandboxClient(BaseSandboxClient[None]):
    """Runs each of the SDK's sandbox sessions in a sandbox of its own.

    The sandbox outlives this process, until its `ttl`, so that a stored state can resume it. It
    is destroyed when its session closes.

    Args:
        spec: A config string, as for `create_sandbox`.
        **options: As for `create_sandbox`. With `keep=False` it ends with this process.
    """

    backend_id = "sandplug"
    supports_default_options = True

    def __init__(self, spec: str | None = None, **options: Any) -> None:
        self._spec, self._options = spec, {"keep": True, **options}

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        if options is not None:
            raise TypeError("Pass options to SandplugSandboxClient, not to the run.")
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        session_id = uuid.uuid4()
        state = _State(
            session_id=session_id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            in_workdir=manifest.root == Manifest().root,
        )
        return await self._start(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Attach to the state's sandbox or, if it is gone, restore its snapshot in a new one."""
        if not isinstance(state, _State):
            raise TypeError(f"This is the state of a {state.type} session, not a sandplug one.")
        state.assert_path_grants_rebound()
        options = attach_options(state.uri, self._spec, self._options)
        try:
            sandbox = await aopen_sandbox(state.uri, **options)
        except SandboxGoneError:
            logger.info("The sandbox of session %s is gone; replacing it", state.session_id)
            return await self._start(state)
        return self._wrap_session(_Session(sandbox, state, preserved=True))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        if not isinstance(session._inner, _Session):
            raise TypeError("This session was not made by a SandplugSandboxClient.")
        await session._inner._shutdown_backend()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, _State)

    async def _start(self, state: _State) -> SandboxSession:
        sandbox = await aopen_sandbox(self._spec, **self._options)
        state.uri, state.owned, state.workspace_root_ready = sandbox.uri, sandbox.is_new, False
        if state.in_workdir:
            state.manifest = state.manifest.model_copy(update={"root": sandbox.workdir})
        return self._wrap_session(_Session(sandbox, state, preserved=False))


def _without_sudo(command: Sequence[str | Path]) -> tuple[Sequence[str | Path], str | None]:
    """The SDK spells a user as `sudo -u NAME --`, and few images have sudo."""
    match command:
        case ["sudo", "-u", str(user), "--", *argv]:
            return argv, user
    return command, None


@contextlib.contextmanager
def _transport_errors(command: Sequence[str | Path]) -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        raise errors.ExecTransportError(
            command=command,
            cause=error,
            message=str(error),
            retryable=getattr(error, "retryable", False),
        ) from error


def _update(progress: Progress, max_tokens: int | None) -> pty_types.PtyExecUpdate:
    text, token_count = pty_types.truncate_text_by_tokens(progress.output, max_tokens)
    return pty_types.PtyExecUpdate(
        process_id=progress.number if progress.exit_code is None else None,
        output=text.encode(),
        exit_code=progress.exit_code,
        original_token_count=token_count,
    )


def _only_saw_changes(packed: RunResult) -> bool:
    """GNU tar fails for a server's growing log, though the archive is whole."""
    complaints = packed.stderr.splitlines() or [b""]
    return packed.exit_code == 1 and all(map(_CHANGED.fullmatch, complaints))


def _content(data: io.IOBase, path: Path) -> bytes:
    content = data.read()
    if not isinstance(content, str | bytes | bytearray):
        raise errors.WorkspaceWriteTypeError(path=path, actual_type=type(content).__name__)
    return content.encode() if isinstance(content, str) else bytes(content)
