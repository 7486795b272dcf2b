"""Starts a set of namespaces with bubblewrap or unshare, and joins it."""

import os
import resource
import signal
import socket

from . import linux, mounting
from .plan import HOSTNAME, INNER_ID, Plan, Refusal

# The sandbox's pid 1. It reaps orphans while it waits, outlives `kill -9 -1`, and ends, taking
# every process with it, when the keeper's end of its input closes.
_INIT = 'trap "" INT; echo ready; exec >&- 2>&-; until (read -r _; exit 0); do :; done'
_TELL_PID = 'read -r pid _ </proc/self/stat; echo "\\"child-pid\\": $pid,"; '
_BWRAP_FLAGS = {"ro": "--ro-bind", "rw": "--bind", "link": "--symlink"}


def start(plan: Plan) -> tuple[int, socket.socket]:
    """The host's pid for the sandbox's init, and the socket that keeps it alive."""
    ours, theirs = socket.socketpair()
    if not os.fork():
        try:
            for descriptor in (0, 1, 2, 9):
                os.dup2(theirs.fileno(), descriptor)
            linux.become(plan.user)
            linux.prctl(linux.PARENT_DEATH_SIGNAL, signal.SIGKILL)
            arguments = _bwrap(plan) if plan.engine == "bwrap" else _unshare(plan)
            os.execve(plan.program, [plan.program, *arguments], {})
        except OSError as error:
            os.write(2, f"{plan.program}: {error.strerror}".encode())
        finally:
            os._exit(1)
    theirs.close()
    ours.settimeout(60)
    said = b""
    while not (b"ready\n" in said and b'"child-pid"' in said):
        chunk = ours.recv(4096)
        if not chunk:
            lines = said.decode(errors="replace").strip().splitlines()
            raise Refusal(lines[-1] if lines else f"{plan.program} ended without a message")
        said += chunk
    return int(said.partition(b'"child-pid":')[2].split()[0].rstrip(b",")), ours


def _bwrap(plan: Plan) -> list[str]:
    arguments = ["--unshare-all", "--unshare-user", *(["--share-net"] if plan.network else [])]
    arguments += ["--uid", str(INNER_ID), "--gid", str(INNER_ID), "--hostname", HOSTNAME]
    arguments += ["--cap-drop", "ALL", "--die-with-parent", "--new-session", "--as-pid-1"]
    for kind, source, target in plan.mounts:
        if kind == "tmpfs":
            arguments += ["--perms", "1777", "--size", source, "--tmpfs", target]
        elif kind in ("proc", "dev"):
            arguments += [f"--{kind}", target]
        else:
            arguments += [_BWRAP_FLAGS[kind.removeprefix("share-")], source, target]
    arguments += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--info-fd", "9"]
    return [*arguments, "/bin/sh", "-c", _INIT]


def _unshare(plan: Plan) -> list[str]:
    return [
        *(f"--map-user={INNER_ID}", f"--map-group={INNER_ID}", "--mount", "--pid", "--ipc"),
        *("--uts", "--cgroup", *["--net"] * (not plan.network), "--fork", "--kill-child"),
        *("/bin/sh", "-c", _TELL_PID + _INIT),
    ]


def join(plan: Plan, init: int) -> None:
    """Put this process, and so the commands that it starts, inside the sandbox.

    It stays outside the pid namespace, where commands can neither see nor signal it.
    """
    names = ["cgroup", "ipc", "uts", "pid", *["net"] * (not plan.network), "mnt", "user"]
    *others, users = [os.open(f"/proc/{init}/ns/{name}", os.O_RDONLY) for name in names]
    settings = os.open("/proc/sys/user", os.O_RDONLY)
    linux.become(plan.user)
    # bubblewrap may put the sandbox in a user namespace inside the one that owns the rest.
    owner = linux.owner_of(others[-1])
    nested = os.fstat(owner).st_ino != os.fstat(users).st_ino
    for namespace in (owner, *others, *[users] * nested):
        linux.call("setns", namespace, 0)
    try:
        limit = os.open("max_user_namespaces", os.O_WRONLY, dir_fd=settings)
        os.write(limit, b"0")
        os.close(limit)
    except OSError as error:
        raise Refusal(f"nested user namespaces cannot be switched off: {error.strerror}") from None
    for descriptor in (owner, users, settings, *others):
        os.close(descriptor)
    linux.prctl(linux.DUMPABLE, 0)
    if plan.engine == "unshare":
        _build_root_in_child(plan)
    os.chdir("/")
    linux.drop_privileges()
    if plan.memory:
        _limit(resource.RLIMIT_DATA, plan.memory)
    if plan.processes:
        ours = 3 if plan.engine == "bwrap" else 4  # This one, init and its child, and unshare.
        _limit(resource.RLIMIT_NPROC, plan.processes + ours)


def _limit(kind: int, value: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (value if ceiling < 0 else min(value, ceiling),) * 2)


def _build_root_in_child(plan: Plan) -> None:
    """Only a process inside the pid namespace can mount its /proc."""
    complaints, complain = os.pipe()
    child = os.fork()
    if not child:
        try:
            mounting.build_root(plan)
            os._exit(0)
        except OSError as error:
            os.write(complain, str(error).encode(errors="replace"))
        finally:
            os._exit(1)
    os.close(complain)
    with open(complaints, "rb") as reader:
        complaint = reader.read().decode()
    if os.waitpid(child, 0)[1]:
        raise Refusal(f"its mounts failed: {complaint}")
