"""The handle on one pod."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
import time
import weakref
from collections.abc import Sequence

from sandplug import Endpoint, ProviderError, SandboxError, SandboxGoneError
from sandplug.provider import (
    Capabilities,
    Connection,
    Limits,
    PerProcess,
    Reply,
    Request,
    Stream,
    SupportsEndpoint,
    SupportsExtend,
    SupportsPreparation,
    SupportsStreams,
    retrying,
    wait_until,
)

from . import _forwarding, _manifests, _network, _scripts, _status, _timers
from ._api import Api
from ._launching import Start, await_running
from ._streams import REPLY_BYTES, ExecStream, output_of, read_all
from ._timers import Timer
from ._watching import PodWatch

CAPABILITIES = Capabilities(
    options=frozenset(
        {"image", "labels", "cpu", "memory", "gpu", "user", "ports", "volumes"}
        | {"network", "hidden_env"}
    ),
    expiry="lifetime",
    allow_list=True,
    endpoint=True,
    extend=True,
)


class PodConnection(
    Connection, SupportsPreparation, SupportsStreams, SupportsExtend, SupportsEndpoint
):
    """`start` is given if this process has launched the pod, and so must see it through."""

    limits = Limits(
        command_bytes=120_000,
        reply_bytes=REPLY_BYTES,
        stdin_bytes=4 * 2**20,
        exact=True,
        fast_streams=True,
    )

    def __init__(self, api: Api, timer: Timer, start: Start | None) -> None:
        self.id = timer.name
        self.location = api.location
        self.native = self._api = api
        self._timer = timer
        self._start = start
        self._destroyed = False
        self._watch = PerProcess(lambda: PodWatch(api, self.id, self._abort_streams))
        self._streams = PerProcess(weakref.WeakSet[ExecStream])
        self._lock = PerProcess(threading.Lock)

    def prepare(self) -> Capabilities:
        if self._start:
            self._finish(self._start)
        else:
            self._await_creator()
        self.workdir = self._timer.record.workdir
        return CAPABILITIES

    def run(self, request: Request) -> Reply:
        command, stdin = request.command.encode(), request.stdin
        deadline = time.monotonic() + request.timeout
        argv = _scripts.exec_argv("feed", len(command), len(stdin))
        with contextlib.closing(self.open_stream(argv)) as stream:
            stream.write(command)
            first = stream.read(request.timeout)
            stream.write(stdin)
            return Reply(first[1:] + read_all(stream, deadline))

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        return self._exec(_scripts.exec_argv("start", *argv), pty)

    def extend(self, ttl: float) -> None:
        self._check_alive()
        self._timer = _timers.find(self._api, self.id) or self._timer
        self._reset_timer(ttl)

    def endpoint(self, port: int) -> Endpoint:
        self._check_alive()
        return Endpoint(f"http://127.0.0.1:{_forwarding.local_port(self._api, self.id, port)}")

    def destroy(self) -> None:
        _timers.remove(self._api, self.id)
        self._destroyed = True
        self._abort_streams()

    def close(self) -> None:
        if watch := self._watch.take():
            watch.close()
        self._abort_streams()

    def _finish(self, start: Start) -> None:
        pod = await_running(self._api, self._watch.get(), start.options)
        argv = _scripts.exec_argv("find_workdir", _manifests.DEFAULT_WORKDIR)
        find_workdir = functools.partial(output_of, self._api, self.id, argv)
        try:
            if start.fence:
                _network.put_up(self._api, pod, start.fence)
            workdir = start.options.workdir or retrying(find_workdir).decode()
        except ProviderError:
            self._check_alive()  # The pod's end explains more.
            raise
        if not workdir:
            raise ProviderError(f"The pod of sandbox {self.id} runs no command.")
        self._timer = retrying(lambda: _timers.find(self._api, self.id)) or self._timer
        record = dataclasses.replace(self._timer.record, workdir=workdir)
        retrying(lambda: self._reset_timer(start.options.ttl, record))

    def _await_creator(self) -> None:
        """Until its creator has finished, a pod may have a network that it must not have."""

        def is_ready() -> bool:
            self._check_alive()
            if not self._timer.record.workdir:
                self._timer = _timers.find(self._api, self.id) or self._timer
            return bool(self._timer.record.workdir)

        seconds = self._timer.expires - self._api.now() + self.limits.latency_seconds
        wait_until(is_ready, seconds=seconds, what=f"sandbox {self.id} to start")

    def _reset_timer(self, ttl: float, record: _timers.Record | None = None) -> None:
        if not (timer := _timers.reset(self._api, self._timer, ttl, record)):
            raise self._gone()
        self._timer = timer

    def _exec(self, argv: Sequence[str], pty: tuple[int, int] | None = None) -> ExecStream:
        self._check_alive()
        stream = ExecStream(self._api, self.id, argv, pty, self._check_alive)
        with self._lock.get():
            self._streams.get().add(stream)
        return stream

    def _abort_streams(self) -> None:
        """A stream to a lost node would wait for ever."""
        with self._lock.get():
            streams = list(self._streams.get())
        for stream in streams:
            stream.abort()

    def _check_alive(self) -> None:
        if self._destroyed:
            raise SandboxGoneError(f"Sandbox {self.id} was destroyed.", reason="removed")
        if self._watch.get().has_ended:
            raise self._gone()

    def _gone(self) -> SandboxGoneError:
        with contextlib.suppress(SandboxError):  # Another handle may have moved the deadline.
            self._timer = _timers.find(self._api, self.id) or self._timer
        watch = self._watch.get()
        expired = (watch.ended_at or self._api.now()) >= self._timer.expires - 1
        return _status.gone(self.id, watch.pod, expired=expired)
