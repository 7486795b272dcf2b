"""Starts commands inside the sandbox. Each has a connection of its own.

    client   run, "flags[ timeout]", folder, argument count, arguments..., variables...
    spawner  pipes, with the descriptors for stdout and, as flagged, stderr (e) and stdin (i)
    spawner  started, if flagged (s)
    spawner  exit, code      or      failed, step, errno      or      killed

A command is killed at its timeout, or when its client sends one more byte. Unless flagged patient
(p), it is also killed when the client hangs up, which covers a caller that died. Later output is
read and dropped, unless flagged (o), where the client alone holds the pipes.

`terminal`, "rows columns" may stand in place of `run`. Then the one descriptor is a terminal's.
"""

import functools
import os
import signal
import socket
import time

from . import forwarding, messages, starting
from .loop import Loop
from .plan import Plan

# Read now, while the caller's files can still be seen.
with open(os.path.join(os.path.dirname(__file__), "../../_wire/sh/process_tree.sh"), "rb") as file:
    _AWAIT_FILTERS = file.read() + b'await_filters "$0"'


class _Command:
    def __init__(self, client: socket.socket, outputs: list[int], marker: bytes) -> None:
        self.client = client
        self.outputs = outputs
        self.marker = marker
        self.pid = 0
        self.patient = False
        self.deadline = 0.0
        self.code: int | None = None


class Spawner:
    def __init__(self, plan: Plan, listener: socket.socket, keeper: socket.socket) -> None:
        self._env = plan.env
        self._listener = listener
        self._keeper = keeper
        self._loop = Loop()
        self._running: dict[int, _Command] = {}
        self._forwarded: dict[bytes, bytes] = {}
        self._null = os.open("/dev/null", os.O_RDWR)
        self._shell = _find_shell(plan.env[b"PATH"])

    def serve(self) -> None:
        """Returns only by ending the process, when the keeper goes."""
        self._loop.watch(self._listener.fileno(), self._accept)
        self._loop.watch(self._keeper.fileno(), self._end)
        self._loop.watch_children(self._exited)
        while True:
            deadlines = [each.deadline for each in self._running.values() if each.deadline]
            self._loop.step(min(min(deadlines) - time.monotonic(), 3600) if deadlines else None)
            for command in list(self._running.values()):
                if 0 < command.deadline <= time.monotonic():
                    self._kill(command)

    def _end(self) -> None:
        for pid in self._running:
            os.killpg(pid, signal.SIGKILL)
        os._exit(0)

    def _accept(self) -> None:
        try:
            client = self._listener.accept()[0]
        except OSError:
            return
        self._loop.watch(client.fileno(), functools.partial(self._request, client))

    def _request(self, client: socket.socket) -> None:
        self._loop.forget(client.fileno())
        try:
            fields, descriptors = messages.receive(client)
            if fields[0] == b"run":
                self._run(client, None, *fields[1:])
                return
            if fields[0] == b"terminal":
                self._run(client, *fields[1:])
                return
            if fields[0] == b"forward":
                messages.send(
                    client, [self._forward(fields[1], socket.socket(fileno=descriptors[0]))]
                )
        except (EOFError, IndexError):
            pass
        except OSError as error:
            _tell(client, b"failed", b"start", b"%d" % (error.errno or 0))
        client.close()

    def _forward(self, port: bytes, listener: socket.socket) -> bytes:
        if port in self._forwarded:
            listener.close()
        else:
            self._forwarded[port] = b"%d" % listener.getsockname()[1]
            forwarding.forward(self._loop, listener, int(port))
        return self._forwarded[port]

    def _run(
        self,
        client: socket.socket,
        size: bytes | None,
        flags: bytes,
        folder: bytes,
        count: bytes,
        *rest: bytes,
    ) -> None:
        argv = list(rest[: int(count)])
        env = self._env | dict(entry.partition(b"=")[::2] for entry in rest[int(count) :])
        env[b"SANDPLUG_JOB"] = marker = os.urandom(8).hex().encode()
        env[b"PWD"] = folder
        program = self._shell if argv[0] == b"shell" else argv[0]
        argv[0] = os.path.basename(program)

        # These are made here so that they belong to the sandbox's user, who could not open
        # /dev/stderr otherwise.
        ends = starting.terminal(size) if size else starting.pipes(flags, self._null)
        command = _Command(client, [] if b"o" in flags else ends.outputs, marker)
        command.patient = b"p" in flags
        if timeout := flags.partition(b" ")[2]:
            command.deadline = time.monotonic() + float(timeout)
        self._loop.watch(client.fileno(), functools.partial(self._interrupted, command))
        step = b"start"
        try:
            messages.send(client, [b"pipes"], ends.for_client)
            step = b"folder"
            os.chdir(folder)
            step = b"start"
            command.pid = starting.start(program, argv, env, ends.streams, terminal=bool(size))
            self._running[command.pid] = command
            if b"s" in flags:
                _tell(client, b"started")
        except OSError as error:
            _tell(client, b"failed", step, b"%d" % (error.errno or 0))
        finally:
            for end in {*ends.for_client, *ends.streams} - {self._null, *command.outputs}:
                os.close(end)

    def _exited(self, pid: int, code: int) -> None:
        if command := self._running.pop(pid, None):
            command.pid = 0
            if command.code is None:
                command.code, command.deadline = code, 0
                if command.outputs and self._await_filters(command, pid):
                    return
            _tell(command.client, b"exit", b"%d" % command.code)

    def _await_filters(self, command: _Command, group: int) -> bool:
        """If processes are left, a script decides when the output is whole, and then exits."""
        argv = [b"sh", b"-c", _AWAIT_FILTERS, command.marker]
        try:
            os.killpg(group, 0)
            waiter = starting.start(
                b"/bin/sh", argv, {b"PATH": b"/usr/bin:/bin"}, (self._null,) * 3
            )
        except OSError:
            return False
        self._running[waiter] = command
        return True

    def _interrupted(self, command: _Command) -> None:
        try:
            asked = command.client.recv(1)
        except OSError:
            asked = b""
        if command.pid and (asked or not command.patient):
            self._kill(command)
        if not asked:
            self._loop.forget(command.client.fileno())
            command.client.close()
            for output in command.outputs:
                self._loop.watch(output, functools.partial(self._drain, output))

    def _kill(self, command: _Command) -> None:
        # Not reaped yet, so the pid cannot have passed to another process.
        messages.send(self._keeper, [b"%d" % command.pid, b"SANDPLUG_JOB=" + command.marker])
        messages.receive(self._keeper)
        del self._running[command.pid]
        command.pid = 0
        _tell(command.client, b"killed")

    def _drain(self, output: int) -> None:
        try:
            if os.read(output, 2**16):
                return
        except BlockingIOError:
            return
        self._loop.forget(output)
        os.close(output)


def _find_shell(path: bytes) -> bytes:
    candidates = [folder + b"/bash" for folder in path.split(b":") if folder.startswith(b"/")]
    return next((each for each in candidates if os.access(each, os.X_OK)), b"/bin/sh")


def _tell(client: socket.socket, *fields: bytes) -> None:
    try:
        messages.send(client, list(fields))
    except OSError:
        return
