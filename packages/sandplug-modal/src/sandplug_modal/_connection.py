"""The handle on one Modal sandbox."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sandplug import Endpoint, ProviderError, SandboxGoneError
from sandplug.provider import Connection, Limits, PerProcess, Reply, Request, read_up_to, wait_until

from ._client import translated
from ._snapshots import Snapshots

if TYPE_CHECKING:
    import modal
    from modal.io_streams import StreamWriter


class ModalConnection(Connection):
    # The SDK allows 65,536 characters for all arguments, and sends stdin as one message.
    limits = Limits(command_bytes=65_500, reply_bytes=16 * 2**20, stdin_bytes=2**20, exact=True)

    def __init__(
        self, sandbox: modal.Sandbox, client: PerProcess[modal.Client], environment: str | None
    ) -> None:
        self.id = sandbox.object_id
        self._client = client
        self._environment = environment
        self._sandbox = PerProcess(lambda: type(sandbox).from_id(self.id, client.get()))
        self._sandbox.put(sandbox)

    @property
    def native(self) -> modal.Sandbox:
        return self._sandbox.get()

    def run(self, request: Request) -> Reply:
        from modal.stream_type import StreamType

        seconds = math.ceil(request.timeout)
        deadline = time.monotonic() + seconds
        with self._calling():
            process = self.native.exec(
                *request.argv, stderr=StreamType.DEVNULL, text=False, timeout=seconds
            )
            if request.stdin:
                process.stdin.write(request.stdin)
                process.stdin.write_eof()
                # This copy of the request holds the claim, so a new one could not take its place.
                wait_until(lambda: _drain(process.stdin), seconds=seconds, what="stdin")
            output = read_up_to(process.stdout, self.limits.reply_bytes + 1)
        if time.monotonic() >= deadline:  # The SDK then ends the output as if it were whole.
            raise TimeoutError(f"no answer within {seconds} s")
        return Reply(output)

    def put_file(self, path: str, data: bytes) -> None:
        with self._calling():
            self.native.filesystem.write_bytes(data, path)

    def get_file(self, path: str, limit: int) -> bytes:
        with self._calling():
            return self.native.filesystem.read_bytes(path)[:limit]

    def snapshot(self) -> str:
        with self._calling():
            return Snapshots(self._client.get(), self._environment).save(self.native)

    def endpoint(self, port: int) -> Endpoint:
        """A tunnel would be open to anyone, and would have to be declared at creation."""
        with self._calling():
            access = self.native.create_connect_token(port=port)
        return Endpoint(access.url, {"Authorization": f"Bearer {access.token}"})

    def destroy(self) -> None:
        with contextlib.suppress(SandboxGoneError), self._calling():
            self.native.terminate()

    @translated()
    def close(self) -> None:
        if sandbox := self._sandbox.take():
            sandbox.detach()

    @translated()
    def check_alive(self) -> None:
        if (code := self.native.poll()) is not None:
            why = "reached its ttl or idle_timeout" if code == 124 else "has ended"
            raise SandboxGoneError(f"Modal sandbox {self.id} {why}.")

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """Only the control plane knows whether a sandbox is gone.

        The SDK says "not found" of one that is merely starting or unreachable, and its file calls
        turn every other failure of the service into one "unexpected error".
        """
        try:
            with translated():
                yield
        except (SandboxGoneError, ProviderError) as error:
            vague = any(words in str(error) for words in ("unexpected error", "with exit code"))
            if not (vague or isinstance(error, SandboxGoneError)):
                raise
            self.check_alive()
            raise ProviderError(str(error), retryable=True) from error.__cause__


@translated()
def _drain(stdin: StreamWriter) -> bool:
    """Safe to repeat, since writes carry their offset."""
    import modal

    with contextlib.suppress(modal.exception.ConflictError):  # The process ended without reading.
        stdin.drain()
    return True
