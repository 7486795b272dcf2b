"""The handle on one container."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sandplug import Endpoint, ProviderError, SandboxGoneError, UnsupportedError
from sandplug.provider import (
    Connection,
    Gateway,
    Limits,
    Reply,
    Request,
    Stream,
    SupportsDeniedHosts,
    SupportsEndpoint,
    SupportsExtend,
    SupportsPause,
    SupportsRecordedOptions,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
    explaining,
)

from . import _archives, _containers, _filtering, _images, _relay, _scripts, _streams
from ._containers import Container
from ._engine import MAX_OUTPUT_BYTES, Engine, EngineError, Place

_HAS_RELAY = ["/bin/sh", "-c", "command -v bash || command -v nc || echo neither"]


class ExecConnection(
    Connection,
    SupportsDeniedHosts,
    SupportsEndpoint,
    SupportsExtend,
    SupportsPause,
    SupportsRecordedOptions,
    SupportsStreams,
):
    """Does everything through programs in the container, which works under any runtime."""

    def __init__(self, engine: Engine, container: Container) -> None:
        self.id = container.id
        self.limits = Limits(
            command_bytes=120_000,
            reply_bytes=MAX_OUTPUT_BYTES,
            stdin_bytes=4 * 2**20,
            exact=True,
            any_user=True,
            fast_streams=engine.address.scheme != "npipe",
        )
        self.workdir = container.record.workdir
        self.paused = container.state == "paused"
        self.location = engine.address.location
        self.native = self._engine = engine
        self._container = container
        self._place = Place(container.id, container.record.user, container.settings.env)

    def run(self, request: Request) -> Reply:
        argv, stdin = request.argv, request.stdin
        if stdin:
            argv = _scripts.argv("feed", request.command, len(stdin), MAX_OUTPUT_BYTES)
            stdin += b"\n"  # The engine would hold back a last byte that is a detach key.
        place = dataclasses.replace(self._place, user=request.user or self._place.user)
        return Reply(self._exec(place, argv, stdin, request.timeout))

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        with self._explaining():
            return _streams.open_stream(self._engine, self._place, argv, pty)

    def destroy(self) -> None:
        _containers.remove(self._engine, self.id)
        _relay.close_all(self.id)
        if self._container.settings.has_gateway and os.name == "posix":
            Gateway.stop(_filtering.folder_of(self.id))

    def recorded_options(self) -> Mapping[str, Any]:
        return self._container.settings.options

    def denied_hosts(self) -> list[str]:
        if not self._container.settings.has_gateway:
            return []
        try:
            return Gateway.denied_hosts(_filtering.folder_of(self.id))
        except SandboxGoneError:
            _containers.find(self._engine, self.id)
            raise UnsupportedError(
                "Only the machine and the user that made this sandbox can ask its gateway."
            ) from None

    def extend(self, ttl: float) -> None:
        container = self._container
        timer = Place(self.id, _scripts.TIMER_USER)
        said = self._exec(timer, _scripts.argv("extend", _scripts.seconds(ttl)))
        if b"extended" not in said:
            _containers.find(self._engine, self.id)
            reason = said.decode(errors="replace").strip() or "no new timer would start"
            raise ProviderError(f"Cannot extend sandbox {self.id}; its ttl stands: {reason}")
        name = _containers.name_for(container.mark, self._engine.now() - container.created + ttl)
        try:
            self._engine.call("POST", f"/containers/{self.id}/rename", name=name)
        except EngineError:
            # Docker refuses the name that a container has already.
            now = _containers.find(self._engine, self.id)
            if _containers.name_for(now.mark, round(now.expires - now.created)) != name:
                raise

    def pause(self) -> None:
        self._change("pause", "paused")

    def resume(self) -> None:
        self._change("unpause", "running")

    def endpoint(self, port: int) -> Endpoint:
        return Endpoint(f"http://127.0.0.1:{self._published(port) or self._relayed(port)}")

    def _exec(
        self, place: Place, argv: Sequence[str], stdin: bytes = b"", timeout: float = 120
    ) -> bytes:
        with self._explaining():
            try:
                output = self._engine.output_of(place, argv, stdin, timeout)
            except EngineError as error:
                _refuse_unknown_user(place.user, str(error))
                raise
        # Some engines report it as the program's output.
        if output.startswith((b"unable to find ", b"OCI runtime exec failed")):
            _refuse_unknown_user(place.user, output[:1000].decode(errors="replace"))
        return output

    def _explaining(self) -> AbstractContextManager[None]:
        """Engines differ in how they report a container's state, so ask for it."""
        return explaining(
            lambda: _containers.find(self._engine, self.id).state,
            # The container may be on its way out, or short of processes for a moment.
            raced=lambda error: isinstance(error, EngineError) and error.status != 403,
        )

    def _change(self, action: str, state: str) -> None:
        try:
            if _containers.find(self._engine, self.id).state != state:
                self._engine.call("POST", f"/containers/{self.id}/{action}")
        except EngineError:
            if _containers.find(self._engine, self.id).state != state:
                raise

    def _published(self, port: int) -> int | None:
        _containers.find(self._engine, self.id)
        found = _containers.inspect(self._engine, self.id) or {}
        bindings = (found.get("NetworkSettings", {}).get("Ports") or {}).get(f"{port}/tcp")
        return int(bindings[0]["HostPort"]) if bindings and self._engine.address.is_local else None

    def _relayed(self, port: int) -> int:
        remedy = f"Create the sandbox with network=on and ports={port}."
        if self._engine.address.scheme == "npipe":
            raise UnsupportedError(f"A named pipe cannot relay a port. {remedy}")
        if known := _relay.find(self.id, port):
            return known
        if self._exec(self._place, _HAS_RELAY).strip() == b"neither":
            raise UnsupportedError(f"Relaying a port needs bash or nc inside. {remedy}")
        return _relay.start(self._engine, self._place, port)


class ArchiveConnection(ExecConnection, SupportsSnapshot, SupportsSnapshotLabels, SupportsTransfer):
    """For runtimes under which the engine sees the container's files as they are."""

    def put_file(self, path: str, data: bytes) -> None:
        with self._explaining():
            _archives.put_file(self._engine, self.id, path, data)

    def get_file(self, path: str, limit: int) -> bytes:
        with self._explaining():
            return _archives.get_file(self._engine, self.id, path, limit)

    def snapshot(self) -> str:
        return self.labelled_snapshot({})

    def labelled_snapshot(self, labels: Mapping[str, str]) -> str:
        _containers.find(self._engine, self.id)
        return _images.commit(self._engine, self.id, self._place.user, labels)


def _refuse_unknown_user(user: str, said: str) -> None:
    if found := re.search(r"unable to find (user|group)", said, re.I):
        kind, (name, _, group) = found[1].lower(), user.partition(":")
        missing = group if kind == "group" else name
        raise UnsupportedError(f"Cannot run as that user: the sandbox has no {kind} {missing}.")
