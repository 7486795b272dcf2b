"""The handle on one E2B sandbox. Importing this imports the SDK."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import e2b

from sandplug import Endpoint, ProviderError, SandboxGoneError, UnsupportedError
from sandplug import provider as core
from sandplug.provider import Background, Reply, Request

from . import _templates
from ._errors import translated
from ._options import E2BOptions
from ._processes import Process

RECORD_LABEL = "sandplug-options"
_SHORTEST_RETENTION = 3600


class E2BConnection(
    core.Connection,
    core.SupportsAsyncio,
    core.SupportsEndpoint,
    core.SupportsExtend,
    core.SupportsPause,
    core.SupportsRecordedOptions,
    core.SupportsSnapshot,
    core.SupportsSnapshotLabels,
    core.SupportsStreams,
    core.SupportsTransfer,
):
    """`native` is `None` while a sandbox that was attached to is still paused."""

    limits = core.Limits(command_bytes=120_000, reply_bytes=16 * 2**20, exact=True, any_user=True)

    def __init__(self, sandbox_id: str, options: E2BOptions, access: Mapping[str, Any]) -> None:
        self.id = sandbox_id
        self._options = options
        self._access = access

    def connect(self, *, wake: bool) -> None:
        """Connecting wakes a sandbox, and lengthens its life to the timeout that is given."""
        info = self._info()
        self.paused = info.state == "paused" and not wake
        if not self.paused:
            left = max(math.floor(info.end_at.timestamp() - time.time()) - 1, 1)
            ttl = _record(info).get("ttl", 3600) if info.state == "paused" else left
            self.native = e2b.Sandbox.connect(self.id, math.ceil(ttl), **self._access)

    def run(self, request: Request) -> Reply:
        with self._calling():
            return Background().call(self._exchange(request))

    async def arun(self, request: Request) -> Reply:
        with translated():
            return await Background().acall(self._exchange(request), explain=self._calling)

    def open_stream(
        self, argv: Sequence[str], *, pty: tuple[int, int] | None = None
    ) -> core.Stream:
        return Process(self.native, pty).open_stream(argv, self, self._calling)

    def put_file(self, path: str, data: bytes) -> None:
        with self._calling():
            self.native.files.write(path, data)

    def get_file(self, path: str, limit: int) -> bytes:
        with self._calling(), contextlib.closing(self.native.files.read(path, "stream")) as chunks:
            return core.read_up_to(chunks, limit)

    def snapshot(self) -> str:
        return self.labelled_snapshot({})

    def labelled_snapshot(self, labels: Mapping[str, str]) -> str:
        name = _templates.snapshot_name(labels)
        mode = None if self._options.snapshot_memory else "filesystem"
        with self._calling():
            try:
                return str(self.native.create_snapshot(name, mode=mode).snapshot_id)
            except e2b.SandboxException as error:
                if mode and error.status_code in (400, 409) and "filesystem" in str(error).lower():
                    advice = "Set snapshot_memory=on, which copies running processes too."
                    raise UnsupportedError(f"E2B: {error}. {advice}") from error
                raise

    def recorded_options(self) -> Mapping[str, Any]:
        return _record(self._info())

    def endpoint(self, port: int) -> Endpoint:
        token = self.native.traffic_access_token
        headers = {"E2B-Traffic-Access-Token": token} if token else {}
        if proxy := os.getenv("E2B_SANDBOX_URL"):  # One address then serves every sandbox.
            route = {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": str(port)}
            return Endpoint(proxy, headers | route)
        return Endpoint(f"https://{self.native.get_host(port)}", headers)

    def extend(self, ttl: float) -> None:
        with self._calling():
            self.native.set_timeout(math.ceil(ttl))

    @translated()
    def pause(self) -> None:
        """E2B would keep a paused sandbox for ever."""
        if (info := self._info()).state != "paused":
            left = math.ceil(info.end_at.timestamp() - time.time())
            self.native.set_paused_retention(max(left, _SHORTEST_RETENTION))
            self.native.pause()
            core.wait_until(lambda: self._info().state == "paused", seconds=60, what="the pause")

    @translated()
    def resume(self) -> None:
        self.connect(wake=True)

    @translated()
    def destroy(self) -> None:
        if not e2b.Sandbox.kill(self.id, **self._access):
            with contextlib.suppress(SandboxGoneError):
                self._info()
                raise ProviderError("E2B has not deleted the sandbox yet.", retryable=True)

    async def _exchange(self, request: Request) -> Reply:
        process, output = Process(self.native), bytearray()
        await process.start(request.argv, request.user, request.timeout)
        async with contextlib.aclosing(process.output()) as chunks:
            async for chunk in chunks:
                output += chunk
                if len(output) > self.limits.reply_bytes:
                    break
        return Reply(bytes(output))

    @translated()
    def _info(self) -> e2b.SandboxInfo:
        return e2b.Sandbox.get_info(self.id, **self._access)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        with core.explaining(lambda: self._info().state.value), translated():
            yield


def _record(info: e2b.SandboxInfo) -> dict[str, Any]:
    return dict(json.loads(info.metadata.get(RECORD_LABEL, "{}")))
