"""The handle on one Modal sandbox."""

from __future__ import annotations

import contextlib
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sandplug import Endpoint, SandboxError, SandboxGoneError, UnsupportedError
from sandplug.provider import (
    Background,
    Connection,
    Limits,
    PerProcess,
    Reply,
    Request,
    Stream,
    SupportsAsyncio,
    SupportsEndpoint,
    SupportsRecordedOptions,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
    explaining,
)

from . import _records
from ._client import translated
from ._processes import Process
from ._snapshots import Snapshots

if TYPE_CHECKING:
    import modal

RECORD_TAG = "sandplug-record-"
_GONE_REASONS = {
    **dict.fromkeys(("timeout", "idle_timeout"), "expired"),
    **dict.fromkeys(("user_terminated", "app_stopped"), "removed"),
    **dict.fromkeys(("preempted", "memory_contention", "spend_limit"), "evicted"),
    **dict.fromkeys(("memory_limit", "memory_thrashing"), "out-of-memory"),
    "unknown": None,
}


class ModalConnection(
    Connection,
    SupportsAsyncio,
    SupportsEndpoint,
    SupportsRecordedOptions,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
):
    limits = Limits(
        command_bytes=65_500,  # The SDK allows 65,536 characters for all arguments.
        reply_bytes=16 * 2**20,
        stdin_bytes=2**20,  # It is sent as one message.
        exact=True,
        fast_streams=True,  # `run` takes two round trips: one to start, and one to read.
    )

    def __init__(
        self, sandbox: modal.Sandbox, client: PerProcess[modal.Client], environment: str | None
    ) -> None:
        self.id = sandbox.object_id
        self._client = client
        self._environment = environment
        self._record: Mapping[str, Any] | None = None
        self._sandbox = PerProcess(lambda: type(sandbox).from_id(self.id, client.get()))
        self._sandbox.put(sandbox)

    @property
    def native(self) -> modal.Sandbox:
        return self._sandbox.get()

    def run(self, request: Request) -> Reply:
        with self._calling():
            return Background().call(self._exchange(request))

    async def arun(self, request: Request) -> Reply:
        return await Background().acall(self._exchange(request), explain=self._calling)

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        if pty:
            raise UnsupportedError("Modal's terminals can be neither sized nor hung up.")
        return Process(self.native).open_stream(argv, self, self._calling)

    def put_file(self, path: str, data: bytes) -> None:
        with self._calling():
            self.native.filesystem.write_bytes(data, path)

    def get_file(self, path: str, limit: int) -> bytes:
        with self._calling():
            return self.native.filesystem.read_bytes(path)[:limit]

    def snapshot(self) -> str:
        return self.labelled_snapshot({})

    def labelled_snapshot(self, labels: Mapping[str, str]) -> str:
        with self._calling():
            return Snapshots(self._client.get(), self._environment).save(self.native, labels)

    def endpoint(self, port: int) -> Endpoint:
        """A tunnel would be open to anyone, and would have to be declared at creation."""
        with self._calling():
            access = self.native.create_connect_token(port=port)
        return Endpoint(access.url, {"Authorization": f"Bearer {access.token}"})

    def store_record(self, options: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        """The SDK cannot read a sandbox's settings back, so they go into tags.

        Modal publishes no limit on tags. So this is apart from the create, and may fail.
        """
        self._record = options
        pieces = {RECORD_TAG + number: text for number, text in _records.split(options).items()}
        with contextlib.suppress(SandboxError, OSError), translated():
            self.native.set_tags({**tags, **pieces})

    def recorded_options(self) -> Mapping[str, Any]:
        if self._record is None:
            with self._calling():
                self._record = _records.join(self.native.get_tags(), RECORD_TAG)
        return self._record

    def destroy(self) -> None:
        with contextlib.suppress(SandboxGoneError), self._calling():
            if self.recorded_options().get("volumes"):
                self.native.terminate(wait=True)  # Its last writes are committed as it ends.
            else:
                self.native.terminate()

    @translated()
    def close(self) -> None:
        if sandbox := self._sandbox.take():
            sandbox.detach()

    @translated()
    def state(self) -> str:
        """Raises `SandboxGoneError`, with Modal's reason, if it has ended."""
        status = self.native.status()
        if status.termination_reason:
            why = ": ".join(filter(None, (status.termination_reason_name, status.message)))
            raise SandboxGoneError(
                f"Modal sandbox {self.id} has ended ({why}).",
                reason=_GONE_REASONS.get(status.termination_reason.value, "failed"),
            )
        return "running" if status.is_running else status.state_name

    def _exchange(self, request: Request) -> Coroutine[Any, Any, Reply]:
        return Process(self.native).exchange(request, self.limits.reply_bytes)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """The SDK says "not found" of a sandbox that is merely starting or unreachable."""
        with explaining(self.state, raced=_is_vague), translated():
            yield


def _is_vague(error: SandboxError) -> bool:
    """The SDK's file calls give these words for every failure of the service."""
    return any(words in str(error) for words in ("unexpected error", "with exit code"))
