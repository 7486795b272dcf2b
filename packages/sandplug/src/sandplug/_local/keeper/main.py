"""The keeper. It reads a plan, and answers `ready` or the reason why not.

On the `control` socket it takes `status`, `extend` with seconds, and `destroy`.
"""

import contextlib
import fcntl
import functools
import marshal
import os
import resource
import signal
import socket
import sys
import time

from . import factory, messages, process_tree
from .cgroups import Group
from .loop import Loop
from .plan import BAD_OPTION, CRASH_SUFFIX, NO_CGROUP, UNWRITABLE, Plan, Refusal
from .removing import remove_tree
from .spawner import Spawner

if sys.platform == "linux":
    from . import engines, linux, owners, sharing


class Keeper:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._expires = time.time() + plan.ttl
        self._loop = Loop()
        self._ending = False
        self._spawner = self._init = 0
        self._held: list[socket.socket] = []
        self._layers: list[int] = []
        self._group = Group("", None, None, delegated=False)
        # Such files and processes are closed to us, and open to the root of a user namespace.
        self._has_other_users = bool(plan.ids and plan.ids[2])

    def build(self) -> None:
        plan = self._plan
        try:
            # Only root's engine, which runs as another user, needs to pass through.
            os.mkdir(plan.folder, 0o700 if plan.ids else 0o711)
            # The control socket stays open to the very end: while it does, the folder is ours.
            self._control = control = self._listen("control")
            calls = self._listen("calls")
            self._make_files()
        except OSError as error:
            raise Refusal(f"{UNWRITABLE} {plan.folder}: {error.strerror}") from None
        if plan.engine:
            self._start_engine()
        hunts, theirs = socket.socketpair()
        self._held.append(hunts)
        self._spawner = os.fork()
        if not self._spawner:
            self._become_spawner(calls, theirs)
        calls.close()
        theirs.close()
        if complaint := messages.receive(hunts)[0]:
            raise Refusal(complaint[0].decode())
        # Only now, so that the spawner has no copy. `sandplug images prune` spares what is locked.
        for layer in plan.overlay[0] if plan.overlay else ():
            self._layers.append(os.open(layer, os.O_RDONLY))
            fcntl.flock(self._layers[-1], fcntl.LOCK_SH)
        self._loop.watch(control.fileno(), functools.partial(self._accept, control))
        self._loop.watch(hunts.fileno(), functools.partial(self._hunt, hunts))

    def _start_engine(self) -> None:
        plan = self._plan
        if plan.seed:
            from .overlays import fill

            engines.in_child(lambda: fill(plan), f"{BAD_OPTION}its files cannot be copied: ")
        if plan.cpu or plan.memory:
            name = os.path.basename(plan.folder)
            self._group = Group(name, plan.cpu, plan.memory, plan.delegated)
            if plan.cpu and "cpu" not in self._group.bounds:
                raise Refusal(f"{NO_CGROUP} ({self._group.trouble})")
            if "memory" in self._group.bounds:
                # Files in memory count too, and killing processes would not free them.
                room = str((plan.memory or 0) // 2)
                plan.mounts = [
                    (kind, min(source, room, key=int) if kind == "tmpfs" else source, target)
                    for kind, source, target in plan.mounts
                ]
                plan.memory = None  # No limit on each process is needed.
        if plan.user is not None:
            count = plan.ids[0][0][2] if plan.ids else 1
            plan.mounts = sharing.expose(plan.mounts, plan.user, count)
        self._init, lifeline = engines.start(plan, self._group)
        self._held.append(lifeline)

    def serve(self) -> None:
        owner = self._plan.owner
        self._loop.watch_children(self._exited)
        if owner and sys.platform == "linux":
            with contextlib.suppress(OSError):  # Then the check below notices, a second later.
                self._loop.watch(linux.open_process(owner), self.end)
        while not self._ending and time.time() < self._expires:
            if owner and os.getppid() != self._plan.parent:
                break
            self._loop.step(min(self._expires - time.time(), 1))

    def end(self, *_: object) -> None:
        self._ending = True

    def crashed(self, reason: str) -> None:
        """End, and leave the reason beside the folder for clients that find the sandbox gone."""
        if not self._ending:
            self.end()
            os.umask(0o077)
            with contextlib.suppress(OSError), open(self._plan.folder + CRASH_SUFFIX, "w") as note:
                note.write(reason)

    def dismantle(self) -> None:
        """Whoever asked for this waits for its connection to close, which it does on exit."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # The spawner and init end when theirs close. In this order no command seems to exit.
        for held in reversed(self._held):
            held.close()
        give_up = time.monotonic() + 10
        patience = time.monotonic() + (0.05 if self._init else 0)
        while _has_children() and time.monotonic() < give_up:
            if time.monotonic() >= patience:
                process_tree.kill_family(os.getpid(), None, spare_leader=True)
            time.sleep(0.0005)
        self._group.remove()
        if self._has_other_users:
            with contextlib.suppress(Refusal):
                engines.in_child(self._remove_as_root, "")
        if os.path.exists(self._plan.folder):
            remove_tree(self._plan.folder)
        for layer in self._layers:  # On exit these might close after the connection.
            os.close(layer)

    def _remove_as_root(self) -> None:
        assert self._plan.ids
        owners.enter_namespace(self._plan.ids)
        remove_tree(self._plan.folder)

    def _listen(self, name: str) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        os.chdir(self._plan.folder)  # A socket's address has room for about 100 bytes.
        mask = os.umask(0o177)
        listener.bind(name)
        os.umask(mask)
        os.chdir("/")
        listener.listen(4096)
        return listener

    def _make_files(self) -> None:
        plan = self._plan
        for name, mode in plan.folders.items():
            os.mkdir(f"{plan.folder}/{name}")
            os.chmod(f"{plan.folder}/{name}", mode)
        for name, content in plan.files.items():
            with open(f"{plan.folder}/{name}", "xb") as file:
                file.write(content)
        if plan.user is not None:
            for name in (*plan.folders, *plan.files):
                os.chown(f"{plan.folder}/{name}", plan.user, plan.user)

    def _become_spawner(self, calls: socket.socket, keeper: socket.socket) -> None:
        try:
            for held in (self._control, *self._held):
                held.close()
            _silence()
            try:
                self._group.enter()
                spawner = Spawner(self._plan, calls, keeper, self._group.events)
                if self._plan.engine:
                    engines.join(self._plan, self._init)
                spawner.settle_in()
            except (OSError, Refusal) as error:
                messages.send(keeper, [str(error).encode(errors="replace")])
            else:
                messages.send(keeper, [])
                spawner.serve()
        except Exception as error:
            messages.send(keeper, [_describe(error).encode(errors="replace")])
        finally:
            os._exit(1)

    def _exited(self, pid: int, code: int) -> None:
        """Without a sandbox, every orphan becomes our child. With one, only its engine is."""
        if pid == self._spawner:
            self._hunt(self._held[-1])  # Its last message may give the reason.
        elif self._init:
            self.crashed(f"its engine, {self._plan.engine}, ended with code {code}")

    def _hunt(self, spawner: socket.socket) -> None:
        try:
            fields = messages.receive(spawner)[0]
            if len(fields) == 1:
                self.crashed(f"its spawner crashed with {fields[0].decode()}")
                return
            self._kill(int(fields[0]), fields[1])
            messages.send(spawner, [])
        except (EOFError, OSError):
            self.crashed("its spawner was killed")

    def _kill(self, leader: int, marker: bytes) -> None:
        def as_root() -> None:
            linux.call("setns", os.open(f"/proc/{self._init}/ns/user", os.O_RDONLY), 0)
            process_tree.kill_family(leader, marker)

        if self._has_other_users:  # Their variables, which hold the marker, are closed to us.
            with contextlib.suppress(OSError, Refusal):
                return engines.in_child(as_root, "")
        return process_tree.kill_family(leader, marker)

    def _accept(self, control: socket.socket) -> None:
        client = control.accept()[0]
        self._loop.watch(client.fileno(), functools.partial(self._request, client))

    def _request(self, client: socket.socket) -> None:
        self._loop.forget(client.fileno())
        try:
            request = messages.receive(client)[0]
            if request == [b"destroy"]:
                client.detach()
                self.end()
                return
            if request[:1] == [b"extend"]:
                self._expires = time.time() + float(request[1])
            messages.send(client, [self._plan.record, b"%f" % self._expires, b"%d" % self._init])
        except (EOFError, OSError):
            pass
        client.close()


def _describe(error: BaseException) -> str:
    """The error and its place, without the traceback module, which may be out of sight by now."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = ""
    if trace:
        place = f" at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}"
    return f"{type(error).__name__}: {error}{place}, under {sys.executable}"


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _silence() -> None:
    null = os.open("/dev/null", os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    os.close(null)


def main() -> None:
    maker = factory.serve(client=int(sys.argv[2])) if len(sys.argv) > 2 else None
    plan = Plan(**marshal.load(sys.stdin.buffer))
    plan.parent = maker or plan.owner
    if plan.owner is None:
        if os.fork():  # A kept sandbox must not be left as its creator's child.
            os._exit(0)
        os.setsid()
    # These are inherited from the caller, and either would hide the end of each child.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.umask(0o022)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if most < 0 else min(most, 8192), most))
    if sys.platform == "linux":
        linux.prctl(linux.SUBREAPER, 1)
    keeper = Keeper(plan)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, keeper.end)
    try:
        keeper.build()
        os.write(1, b"ready")
    except (OSError, Refusal, EOFError) as error:
        os.write(1, str(error).encode(errors="replace"))
    else:
        _silence()
        try:
            keeper.serve()
        except Exception as error:
            keeper.crashed(f"its keeper crashed with {_describe(error)}")
    finally:
        keeper.dismantle()
    os._exit(0)
