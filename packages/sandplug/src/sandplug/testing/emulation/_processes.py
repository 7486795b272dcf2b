"""A plain process in an emulated sandbox, with none of the core's guarantees."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import math
import os
import select
import struct
import termios
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ..._local import state
from ..._local.keeper import messages
from ..._wire.scripts import to_bytes

Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Chunk:
    stream: Stream
    data: bytes


class MachineProcess:
    """Its stdin stays open until closed, and a background child keeps its output open.

    On a terminal, all output counts as `stdout`. The waiting methods block: use a thread.

    Attributes:
        chunks: All output so far, in the order read.
        exit_code: `None` while it runs; 128+N after signal N.
        timed_out: It was killed for passing its timeout.
        lost: Its sandbox ended under it.
        drained: It has exited and both streams have ended.

    Raises:
        OSError: It could not start: its folder or user is missing, or an argument is over 128 KiB.
    """

    def __init__(
        self,
        folder: str,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        timeout: float | None,
        pty: tuple[int, int] | None = None,
        user: str | None = None,
    ) -> None:
        self.chunks: list[Chunk] = []
        self.exit_code: int | None = None
        self.timed_out = self.lost = self.drained = False
        self._changed = threading.Condition()
        self._stdin_lock = threading.Lock()
        self._deadline = time.monotonic() + (timeout or math.inf)
        self._peer = state.connect(folder, "calls")
        words = [b"/bin/sh", b"-c", b'exec "$@"', b"sh", *map(to_bytes, argv)]
        variables = [to_bytes(f"{name}={value}") for name, value in env.items()]
        # With "s" the spawner answers "started" or "failed" before anything else.
        kind = [b"terminal", b"%d %d" % pty, b"so"] if pty else [b"run", b"eis"]
        kind = [b"as", to_bytes(user), *kind] if user else kind
        request = [*kind, to_bytes(cwd), b"%d" % len(words), *words, *variables]
        pipes: list[int] = []
        try:
            messages.send(self._peer, request)
            answer, pipes = messages.receive(self._peer)
            if answer[0] == b"pipes":
                answer = messages.receive(self._peer)[0]
            if answer[1:2] == [b"user"]:
                raise OSError(errno.EINVAL, f"There is no user {user}: {answer[3].decode()}")
            if answer[0] != b"started":
                raise OSError(int(answer[2]), os.strerror(int(answer[2])))
        except (OSError, EOFError) as error:
            self._peer.close()
            for pipe in pipes:
                os.close(pipe)
            if isinstance(error, EOFError | ConnectionError):
                raise state.gone(folder) from error
            raise
        self._stdin: int | None = os.dup(pipes[0]) if pty else pipes.pop()
        streams = dict(zip(pipes, get_args(Stream), strict=False))
        threading.Thread(target=self._pump, args=(streams,), daemon=True).start()

    def output(self, stream: Stream) -> bytes:
        return b"".join([chunk.data for chunk in self.chunks if chunk.stream == stream])

    def write(self, data: bytes) -> None:
        with self._stdin_lock, contextlib.suppress(BrokenPipeError):
            view = memoryview(data)
            while view and self._stdin is not None:
                view = view[os.write(self._stdin, view) :]

    def close_stdin(self) -> None:
        with self._stdin_lock:
            if self._stdin is not None:
                os.close(self._stdin)
                self._stdin = None

    def resize(self, rows: int, cols: int) -> None:
        """Raises `OSError` if it has no terminal."""
        if (terminal := self._stdin) is not None:
            fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))

    def kill(self) -> None:
        """SIGKILL for it and what it started."""
        with self._changed, contextlib.suppress(OSError):
            if self.exit_code is None:
                self._peer.send(b"k")

    def wait(self, timeout: float | None = None, *, drained: bool = True) -> bool:
        """Wait for the exit and, by default, for the end of the output. False on a timeout."""
        with self._changed:
            return self._changed.wait_for(
                lambda: self.drained if drained else self.exit_code is not None, timeout
            )

    def chunks_after(self, count: int, timeout: float | None = None) -> list[Chunk]:
        """Wait for more than `count` chunks. Empty on a timeout, and once it is drained."""
        with self._changed:
            self._changed.wait_for(lambda: len(self.chunks) > count or self.drained, timeout)
            return self.chunks[count:]

    def _pump(self, streams: dict[int, Stream]) -> None:
        poll = select.poll()
        for descriptor in (*streams, self._peer.fileno()):
            poll.register(descriptor, select.POLLIN)
        while streams or self.exit_code is None:
            ready = poll.poll(min(max(self._deadline - time.monotonic(), 0), 3600) * 1000)
            with self._changed:
                for descriptor, _ in ready:
                    if descriptor not in streams:
                        poll.unregister(descriptor)
                        self._hear_exit()
                    elif data := _read(descriptor):
                        self.chunks.append(Chunk(streams[descriptor], data))
                    else:
                        poll.unregister(descriptor)
                        os.close(descriptor)
                        del streams[descriptor]
                if time.monotonic() >= self._deadline:
                    self._deadline, self.timed_out = math.inf, self.exit_code is None
                    self.kill()
                self._changed.notify_all()
        with self._changed:
            self._peer.close()
            self.drained = True
            self._changed.notify_all()
        self.close_stdin()

    def _hear_exit(self) -> None:
        try:
            answer = messages.receive(self._peer)[0]
        except EOFError:
            answer, self.lost = [b"killed"], True
        self.exit_code = int(answer[1]) if answer[0] == b"exit" else 137


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 2**20)
    except OSError as error:
        if error.errno != errno.EIO:  # That is how a terminal ends.
            raise
        return b""
