"""Starts commands inside the sandbox. Each has a connection of its own.

    client   run, "flags[ timeout]", folder, argument count, arguments..., variables...
    spawner  pipes, with the descriptors for stdout and, as flagged, stderr (e) and stdin (i)
    spawner  started, if flagged (s)
    spawner  exit, code[, memory]      or      failed, step, errno[, reason]      or      killed

A command is killed at its timeout, or when its client sends one more byte. Unless flagged patient
(p), it is also killed when the client hangs up, which covers a caller that died. Later output is
read and dropped, unless flagged (o), where the client alone holds the pipes. With (u) they are
Unix sockets.

`terminal`, "rows columns" may stand in place of `run`. Then the one descriptor is a terminal's.
`as`, user may come before either.
"""

import contextlib
import functools
import os
import signal
import socket
import sys
import time

from . import cgroups, forwarding, messages, starting
from .loop import Loop
from .plan import BAD_OPTION, Plan, Refusal

if sys.platform == "linux":
    from . import mounting, owners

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
        self.identity: starting.Identity | None = None
        self.earlier_kills = 0


class Spawner:
    def __init__(
        self, plan: Plan, listener: socket.socket, keeper: socket.socket, memory_events: int | None
    ) -> None:
        """Made on the host, before it joins the sandbox."""
        self._plan = plan
        self._memory_events = memory_events
        self._oom_score = None
        if memory_events is not None:
            self._oom_score = starting.OomScore()
        self._identity: starting.Identity | None = None
        self._listener = listener
        self._keeper = keeper
        self._loop = Loop()
        self._running: dict[int, _Command] = {}
        self._forwarded: dict[bytes, bytes] = {}

    def settle_in(self) -> None:
        plan = self._plan
        self._null = os.open("/dev/null", os.O_RDWR)
        self._shell = _find_shell(plan.env[b"PATH"])
        if not plan.ids:
            return
        try:
            self._identity = identity = self._look_up(plan.run_as)
            for folder in plan.given:
                os.chown(folder, identity[0], identity[1])
            mounting.make_folders(plan.workdir, identity)
        except Refusal as refusal:
            raise Refusal(f"{BAD_OPTION}{refusal}") from None
        except OSError as error:
            reason = f"its workdir {plan.workdir} cannot be made: {error.strerror}"
            raise Refusal(BAD_OPTION + reason) from None

    def _look_up(self, user: bytes) -> starting.Identity:
        if not self._plan.ids:
            raise Refusal("it has only one user")
        identity = owners.look_up(user)
        owners.check_mapped(identity, self._plan.ids)
        return identity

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
            identity = self._identity
            if fields[0] == b"as":
                identity, fields = self._look_up(fields[1]), fields[2:]
            if fields[0] == b"run":
                self._run(client, identity, None, *fields[1:])
                return
            if fields[0] == b"terminal":
                self._run(client, identity, *fields[1:])
                return
            if fields[0] == b"forward":
                messages.send(
                    client, [self._forward(fields[1], socket.socket(fileno=descriptors[0]))]
                )
        except (EOFError, IndexError):
            pass
        except Refusal as refusal:
            _tell(client, b"failed", b"user", b"1", str(refusal).encode(errors="replace"))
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
        identity: starting.Identity | None,
        size: bytes | None,
        flags: bytes,
        folder: bytes,
        count: bytes,
        *rest: bytes,
    ) -> None:
        argv = list(rest[: int(count)])
        env = self._plan.env | dict(entry.partition(b"=")[::2] for entry in rest[int(count) :])
        env[b"SANDPLUG_JOB"] = marker = os.urandom(8).hex().encode()
        env[b"PWD"] = folder
        if identity:
            env.setdefault(b"HOME", identity[3])
            # Root needs no switch, which would cost a fork.
            identity = identity if any((*identity[:2], *identity[2])) else None
        program = self._shell if argv[0] == b"shell" else argv[0]
        argv[0] = os.path.basename(program)

        # These are made here so that they belong to the sandbox's user, who could not open
        # /dev/stderr otherwise.
        ends = starting.terminal(size) if size else starting.pipes(flags, self._null)
        command = _Command(client, [] if b"o" in flags else ends.outputs, marker)
        command.patient = b"p" in flags
        command.identity, command.earlier_kills = identity, cgroups.kills(self._memory_events)
        if timeout := flags.partition(b" ")[2]:
            command.deadline = time.monotonic() + float(timeout)
        self._loop.watch(client.fileno(), functools.partial(self._interrupted, command))
        step = b"start"
        try:
            messages.send(client, [b"pipes"], ends.for_client)
            step = b"folder"
            os.chdir(folder)
            step = b"start"
            with self._oom_score or contextlib.nullcontext():
                command.pid = starting.start(program, argv, env, ends.streams, identity, bool(size))
            self._running[command.pid] = command
            if b"s" in flags:
                _tell(client, b"started")
        except OSError as error:
            step = b"folder" if isinstance(error, starting.ClosedFolder) else step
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
            # The count is the whole sandbox's, so a command that succeeded is not blamed.
            starved = command.code and cgroups.kills(self._memory_events) > command.earlier_kills
            _tell(command.client, b"exit", b"%d" % command.code, *([b"memory"] if starved else []))

    def _await_filters(self, command: _Command, group: int) -> bool:
        """If processes are left, a script decides when the output is whole, and then exits."""
        argv = [b"sh", b"-c", _AWAIT_FILTERS, command.marker]
        try:
            os.killpg(group, 0)
            waiter = starting.start(
                b"/bin/sh", argv, {b"PATH": b"/usr/bin:/bin"}, (self._null,) * 3, command.identity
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
