"""The one seam between operations and a transport: run a script, start a process, move bytes."""

from __future__ import annotations

import errno
import functools
import posixpath
from collections.abc import Callable, Iterable
from typing import TypeVar

from .._concurrency.drivers import Driver
from .._provider.abilities import Job
from .._provider.connection import MAX_PIECE_BYTES
from .._provider.options import MAX_ARGUMENT_BYTES
from . import jobs
from .client import ScriptClient
from .envelope import Call
from .frames import Answer
from .jobs import ProcessHandle, Status
from .launching import Command, Watch
from .scripts import Word, to_bytes, to_text
from .state import SandboxState

T = TypeVar("T")

_BLOCKS = (2**16, 2**12, 2**8, 2**6)


class Runtime:
    """What every operation takes. This one needs nothing but `Connection.run`.

    Subclasses take quicker ways to the same results. An operation never asks which one it has.
    """

    def __init__(self, state: SandboxState, driver: Driver) -> None:
        self.state = state
        self.driver = driver
        self._client = ScriptClient(state, driver)

    @staticmethod
    def choose(state: SandboxState, driver: Driver) -> Runtime:
        """The quickest that this sandbox's connection allows."""
        return (NativeRuntime if state.abilities.jobs else Runtime)(state, driver)

    def as_user(self, user: str | None) -> Runtime:
        """One whose scripts and commands run as that user. `None` means the sandbox's own."""
        if user is None or user == self.state.user:
            return self
        return Runtime.choose(self.state.for_user(user), self.driver)

    async def call(self, call: Call) -> Answer:
        """Run a function of a script in the sandbox, whatever the transport loses on the way."""
        return await self._client.send(call)

    async def look(self, script: str, *words: Word) -> Answer:
        """Run a function that changes nothing. Its answer may be longer than one reply."""
        return await self.call(Call(script, words, reply="long"))

    async def change(
        self, script: str, *words: Word, payload: bytes | Iterable[bytes] = b""
    ) -> Answer:
        """Run a function at most once. Its answer is short."""
        return await self.call(Call(script, words, payload=payload, changes=True))

    async def run(self, command: Command, watch: Watch) -> Status:
        """Run a user's command to its end. If that is interrupted, the command is killed."""
        return await jobs.run(self._client, command, watch)

    async def spawn(self, command: Command) -> str:
        """Start a user's command in the background, and return its id."""
        return await jobs.spawn(self._client, command)

    def process(self, process_id: str, watch: Watch | None = None) -> ProcessHandle:
        """A handle on a spawned process, whose output goes to `watch`. This does no I/O."""
        return ProcessHandle(self._client, jobs.spawned(process_id), watch or Watch({}))

    async def read_piece(self, path: str, offset: int, left: int) -> tuple[list[bytes], int]:
        """The fields of `read_range` for the file's next piece, and the size of a full piece.

        `left` is how many bytes are known to follow `offset`.
        """
        state = self.state
        if state.abilities.transfer and left > state.budget and not state.raw:
            try:
                return await self._read_spooled(path, offset), MAX_PIECE_BYTES
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        block = _block_at(offset, max(state.budget // 4, 64))
        blocks = state.budget // block
        answer = await self.look("range.sh", "read_range", path, block, offset // block, blocks)
        return answer.check(path), block * blocks

    async def ask_provider(self, ask: Callable[[], T]) -> T:
        """Make a blocking call to the provider that is safe to repeat."""
        return await self._client.ask_provider(ask)

    async def tidy(self) -> None:
        """Remove what the sandbox keeps for finished requests now, if one quick try can."""
        await self._client.tidy()

    async def _read_spooled(self, path: str, offset: int) -> list[bytes]:
        """The piece goes through a spool file, so that the provider's download stays small."""
        transfer, ledger = self.state.abilities.transfer, self.state.ledger
        assert transfer
        block = _block_at(offset, MAX_PIECE_BYTES)
        words = ("read_range", path, block, offset // block, MAX_PIECE_BYTES // block, True)
        serial = ledger.open()
        try:
            spool, *rest = (await self.call(Call("range.sh", words, serial=serial))).check(path)
            get = functools.partial(transfer.get_file, to_text(spool), MAX_PIECE_BYTES)
            return [(await self.ask_provider(get))[:MAX_PIECE_BYTES], *rest]
        finally:
            ledger.settle(serial, claimed=False)
            ledger.discard(serial, large=True)


class NativeRuntime(Runtime):
    """Leaves commands to a provider that controls processes itself, as `local` does."""

    async def run(self, command: Command, watch: Watch) -> Status:
        native, workdir = self.state.abilities.jobs, self.state.workdir
        assert native
        # A line too long for one argument needs a file, which the shell wrapper provides.
        # It also finds the home folder, and switches users for a provider that cannot.
        too_long = (
            isinstance(command.line, str) and len(to_bytes(command.line)) > MAX_ARGUMENT_BYTES
        )
        if too_long or self.state.switched_user or (command.cwd or "").startswith("~"):
            return await super().run(command, watch)
        status = Status()
        job = Job(
            command=command.line,
            cwd=posixpath.join(workdir or "", command.cwd) if command.cwd else workdir,
            env=command.env,
            stdin=command.stdin,
            timeout=command.timeout,
            on_stdout=watch.sinks["out"].feed,
            on_stderr=watch.sinks["err"].feed if "err" in watch.sinks else None,
            user=self.state.user,
            on_out_of_memory=functools.partial(setattr, status, "out_of_memory", True),
        )
        try:
            status.exit_code = await self.driver.call(
                functools.partial(native.run_job, job), functools.partial(native.arun_job, job)
            )
        except FileNotFoundError as error:
            if error.filename != job.cwd:
                raise
            # It has not started. If the working directory is gone, the shell wrapper makes it anew.
            return await super().run(command, watch)
        status.reason = "timeout" if status.exit_code is None else None
        return status


def _block_at(offset: int, most: int) -> int:
    """dd counts in blocks, so theirs is the largest size of which the offset is a multiple."""
    return next(size for size in _BLOCKS if offset % size == 0 and size <= most)
