"""The handle on a `local` or `host` sandbox."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import ConfigError, ProviderError, SandboxGoneError, UnsupportedError
from .._provider.abilities import (
    Job,
    Stream,
    SupportsAsync,
    SupportsDeniedHosts,
    SupportsJobs,
    SupportsRecordedOptions,
    SupportsSettings,
    SupportsSnapshotLabels,
    SupportsStreams,
)
from .._provider.base import Launch
from .._provider.connection import MAX_PIECE_BYTES, Connection, Limits, Reply, Request
from .._provider.options import Options
from .._results import Endpoint
from .._wire.scripts import quote
from . import calls, egress, launching, snapshots, state, streams, workers
from .keeper import messages

_REPLY_BYTES = 16 * 2**20


class KeeperConnection(
    Connection,
    SupportsAsync,
    SupportsJobs,
    SupportsDeniedHosts,
    SupportsRecordedOptions,
    SupportsSettings,
    SupportsSnapshotLabels,
    SupportsStreams,
):
    limits = Limits(
        command_bytes=120_000,
        reply_bytes=_REPLY_BYTES,
        stdin_bytes=MAX_PIECE_BYTES,
        latency_seconds=1,
        exact=True,
        reliable=True,
        fast_streams=True,
    )

    def __init__(
        self, folder: str, record: dict[str, Any], keeper: subprocess.Popen[bytes] | None = None
    ) -> None:
        if record["version"] != 1:
            raise ProviderError("A newer sandplug made this sandbox. Upgrade to attach to it.")
        self.id = folder.rpartition("/")[2]
        self.workdir = record["workdir"]
        self._env: dict[str, str] = record["env"]
        self._folder = folder
        self._record = record
        self._keeper = keeper
        self._features: list[str] = record.get("features", [])
        if "users" in self._features:
            self.limits = dataclasses.replace(self.limits, any_user=True)

    @property
    def env(self) -> dict[str, str]:
        return self._env

    def run(self, request: Request) -> Reply:
        output = bytearray()
        return _reply(
            calls.run(self._folder, _job(request, output), _style(request)), output, request
        )

    async def arun(self, request: Request) -> Reply:
        output = bytearray()
        code = await calls.arun(self._folder, _job(request, output), _style(request))
        return _reply(code, output, request)

    def run_job(self, job: Job) -> int | None:
        return calls.run(self._folder, job)

    async def arun_job(self, job: Job) -> int | None:
        return await calls.arun(self._folder, job)

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        if pty and "terminal" not in self._features:
            raise UnsupportedError("sandplug 0.1 made this sandbox, and it opens no terminals.")
        return streams.open_stream(self._folder, argv, pty)

    def denied_hosts(self) -> list[str]:
        return egress.denied_hosts(self._folder)

    def recorded_options(self) -> Mapping[str, Any]:
        recorded: dict[str, Any] = self._record.get("options", {})
        return recorded

    def destroy(self) -> None:
        egress.stop(self._folder)
        with contextlib.suppress(SandboxGoneError):
            ask(self._folder, "control", [b"destroy"])  # Answered by closing, once all is gone.
        if self._keeper:
            self._keeper.wait()
        if os.path.exists(self._folder):  # The keeper was killed before it could remove that.
            with contextlib.suppress(SandboxGoneError):
                status(self._folder)

    def extend(self, ttl: float) -> None:
        ask(self._folder, "control", [b"extend", b"%f" % ttl])

    def endpoint(self, port: int) -> Endpoint:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            outer = ask(self._folder, "calls", [b"forward", b"%d" % port], [listener.fileno()])
        return Endpoint(f"http://127.0.0.1:{int(outer[0])}")

    def make_workdir(self) -> None:
        output = self.run(Request(command=f"mkdir -p {quote(self.workdir)}", timeout=60)).output
        if output:
            said = output.decode(errors="replace") if isinstance(output, bytes) else output
            reason = said.strip().rpartition(": ")[2]
            raise ConfigError(f"Cannot make the workdir {self.workdir}: {reason}.")

    def snapshot(self) -> str:
        return self.labelled_snapshot({})

    def labelled_snapshot(self, labels: Mapping[str, str]) -> str:
        if image := self._record.get("image"):
            return snapshots.save_layer(self._folder, image, labels)
        return snapshots.save(self._folder, self._record["saved"], labels)


def start(
    options: Options, launch: Launch, folder: str, record: dict[str, Any], plan: dict[str, Any]
) -> KeeperConnection:
    """Start a keeper, with what every sandbox has added to its record and its plan."""
    record = record | {
        "version": 1,
        "features": ["terminal", *record.get("features", ())],
        "mark": launch.mark,
        "labels": dict(launch.labels),
        "created": time.time(),
        "env": options.env,
    }
    plan = plan | {
        "folder": folder,
        "record": json.dumps(record).encode(),
        "ttl": options.ttl,
        "owner": None if launch.keep else os.getpid(),
        "env": {os.fsencode(name): os.fsencode(value) for name, value in plan["env"].items()},
    }
    return KeeperConnection(folder, record, launching.start_keeper(plan))


def ask(
    folder: str, name: str, fields: list[bytes], descriptors: list[int] | None = None
) -> list[bytes]:
    with state.connect(folder, name) as peer:
        try:
            messages.send(peer, fields, descriptors)
            return messages.receive(peer)[0]
        except (EOFError, ConnectionError):
            raise state.gone(folder) from None


def status(folder: str) -> tuple[dict[str, Any], float]:
    """The record that the keeper holds in memory, as it may have secrets, and the expiry.

    A keeper that was killed, or a restart of the machine, leaves a folder. This removes it.
    """
    try:
        record, expires = ask(folder, "control", [b"status"])[:2]
    except SandboxGoneError as error:
        unheard = isinstance(error.__cause__, ConnectionRefusedError)
        # The second socket shows that the keeper had got past listening on the first.
        if unheard and os.path.exists(f"{folder}/calls"):
            workers.remove([folder])
        raise
    return json.loads(record), float(expires)


def _style(request: Request) -> calls.Style:
    return calls.Style(b"/bin/sh", patient=not request.interruptible)


def _job(request: Request, output: bytearray) -> Job:
    def keep(data: bytes) -> None:
        output.extend(data)
        if len(output) > _REPLY_BYTES:
            raise ProviderError("The sandbox's reply does not end. Its tools may be broken.")

    return Job(
        command=request.command,
        cwd=None,
        env={},
        stdin=request.stdin,
        timeout=request.timeout,
        on_stdout=keep,
        on_stderr=None,
        user=request.user,
    )


def _reply(code: int | None, output: bytearray, request: Request) -> Reply:
    if code is None:
        raise TimeoutError(f"it was stopped after {request.timeout:.0f} s")
    return Reply(bytes(output))
