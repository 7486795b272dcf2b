"""The handle on a lasting shell."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ._facade import Facade
from ._ops.arguments import StrPath
from ._ops.commands import processes, running
from ._process import Process
from ._results import ExecuteResponse
from ._telemetry import Subject
from ._wire.state import SandboxState


class Shell(Facade):
    """Runs commands that go on where the last one left off. Get one from `Sandbox.shell`.

    The current folder, variables and, in bash, functions last between calls, handles and client
    processes. Options such as `set -e`, traps and redirections do not. A command that is killed
    or replaces its shell leaves the state as it was before. Of two at once, the last to end wins.
    """

    _span_prefix = "shell."

    def __init__(self, state: SandboxState, subject: Subject, name: str) -> None:
        super().__init__(state, subject)
        self._name = name

    def __repr__(self) -> str:
        return f"<Shell {self.id}>"

    @property
    def id(self) -> str:
        """The sandbox's id, a slash and the shell's name."""
        return f"{self._state.connection.id}/{self._name}"

    def execute(
        self,
        command: str,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        max_output: int = 2**20,
        on_output: Callable[[str], object] | None = None,
    ) -> ExecuteResponse:
        """As `Sandbox.execute`, in this shell. `cwd` and `env` hold for this command only."""
        return self._do(
            running.execute,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            stdin=stdin,
            max_output=max_output,
            on_output=on_output,
            shell=self._name,
        )

    async def aexecute(
        self,
        command: str,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        max_output: int = 2**20,
        on_output: Callable[[str], object] | None = None,
    ) -> ExecuteResponse:
        """The async twin of `execute`."""
        return await self._ado(
            running.execute,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            stdin=stdin,
            max_output=max_output,
            on_output=on_output,
            shell=self._name,
        )

    def spawn(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        pty: bool | tuple[int, int] = False,
    ) -> Process:
        """As `Sandbox.spawn`, with this shell's folder, exports and functions. It changes none."""
        return Process(
            self._state,
            self._subject,
            self._do(
                processes.spawn, command, cwd=cwd, env=env, stdin=stdin, pty=pty, shell=self._name
            ),
        )

    async def aspawn(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        pty: bool | tuple[int, int] = False,
    ) -> Process:
        """The async twin of `spawn`."""
        return Process(
            self._state,
            self._subject,
            await self._ado(
                processes.spawn, command, cwd=cwd, env=env, stdin=stdin, pty=pty, shell=self._name
            ),
        )

    def reset(self) -> None:
        """Start afresh, in the working directory and with the sandbox's variables."""
        self._do(running.reset, self._name)

    async def areset(self) -> None:
        """The async twin of `reset`."""
        await self._ado(running.reset, self._name)
