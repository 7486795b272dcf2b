"""Starts a set of namespaces with bubblewrap, unshare or system calls, and joins it."""

import os
import resource
import signal
import socket

from . import linux, mounting, owners
from .cgroups import Group
from .plan import BAD_OPTION, HOSTNAME, INNER_ID, NATIVE, Plan, Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The sandbox's pid 1. It reaps orphans while it waits, outlives `kill -9 -1`, and ends, taking
# every process with it, when the keeper's end of its input closes.
_INIT = 'trap "" INT; echo ready; exec >&- 2>&-; until (read -r _; exit 0); do :; done'
_TELL_PID = 'read -r pid _ </proc/self/stat; echo "\\"child-pid\\": $pid,"; '
_BWRAP_FLAGS = {"ro": "--ro-bind", "rw": "--bind", "link": "--symlink"}


def start(plan: Plan, group: Group) -> tuple[int, socket.socket]:
    """The host's pid for the sandbox's init, and the socket that keeps it alive.

    A command could take init over with ptrace, so init gets the same filter and control group.
    """
    ours, theirs = socket.socketpair()
    starter = os.fork()
    if not starter:
        try:
            group.enter()
            for descriptor in (0, 1, 2):
                os.dup2(theirs.fileno(), descriptor)
            (_start_natively if plan.engine == NATIVE else _start_program)(plan)
        except (OSError, Refusal) as error:
            os.write(2, f"\n{error}\n".encode(errors="replace"))
        finally:
            os._exit(1)
    theirs.close()
    ours.settimeout(60)
    said = b""
    while not (b"ready\n" in said and b'"child-pid"' in said):
        chunk = ours.recv(4096)
        if not chunk:
            text = said.decode(errors="replace")
            lines = [line for line in text.splitlines() if line and "child-pid" not in line]
            raise Refusal(lines[-1] if lines else f"{plan.engine} ended without a message")
        said += chunk
    if plan.engine == NATIVE:
        os.waitpid(starter, 0)  # That leaves init as our own child.
    return int(said.partition(b'"child-pid":')[2].split()[0].rstrip(b",")), ours


def _start_program(plan: Plan) -> None:
    linux.become(plan.user)
    linux.prctl(linux.PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if plan.engine == "bwrap":
        arguments = _bwrap(plan)
    else:
        arguments = _unshare(plan)
        linux.prctl(linux.NO_NEW_PRIVILEGES, 1)
        linux.filter_calls(plan.syscall_filter)
    os.execve(plan.program, [plan.program, *arguments], {})


def _start_natively(plan: Plan) -> None:
    assert plan.ids
    owners.enter_namespace(plan.ids)
    others = linux.NEW_MOUNTS | linux.NEW_PIDS | linux.NEW_IPC | linux.NEW_UTS | linux.NEW_CGROUP
    linux.call("unshare", others if plan.network else others | linux.NEW_NETWORK)
    linux.call("mount", None, "/", None, linux.MS_REC | linux.MS_PRIVATE, None)
    _forbid_nesting(os.open("/proc/sys/user", os.O_RDONLY))
    if init := os.fork():
        os.write(1, b'"child-pid": %d,\n' % init)
        os._exit(0)
    mounting.build_root(plan)
    os.closerange(3, 2**20)
    linux.drop_privileges(linux.ROOTS_CAPABILITIES, plan.syscall_filter)
    try:
        os.execve("/bin/sh", ["sh", "-c", _INIT], {})
    except OSError as error:
        raise Refusal(f"{BAD_OPTION}its /bin/sh does not run ({error.strerror})") from None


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
            arguments += [_BWRAP_FLAGS[kind.rpartition("-")[2]], source, target]
    arguments += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
    arguments += ["--info-fd", _inheritable(os.dup(1))]
    if plan.syscall_filter:
        program, feed = os.pipe()
        os.write(feed, plan.syscall_filter)
        os.close(feed)
        arguments += ["--seccomp", _inheritable(program)]
    return [*arguments, "/bin/sh", "-c", _INIT]


def _inheritable(descriptor: int) -> str:
    os.set_inheritable(descriptor, True)
    return str(descriptor)


def _unshare(plan: Plan) -> list[str]:
    return [
        *(f"--map-user={INNER_ID}", f"--map-group={INNER_ID}", "--mount", "--pid", "--ipc"),
        *("--uts", "--cgroup", *([] if plan.network else ["--net"]), "--fork", "--kill-child"),
        *("/bin/sh", "-c", _TELL_PID + _INIT),
    ]


def join(plan: Plan, init: int) -> None:
    """Put this process, and so the commands that it starts, inside the sandbox.

    It stays outside the pid namespace, where commands can neither see nor signal it.
    """
    names = ["cgroup", "ipc", "uts", "pid", *([] if plan.network else ["net"]), "mnt", "user"]
    *others, users = [os.open(f"/proc/{init}/ns/{name}", os.O_RDONLY) for name in names]
    settings = os.open("/proc/sys/user", os.O_RDONLY)
    if not plan.ids:
        linux.become(plan.user)
    linux.forbid_imports()
    # bubblewrap may put the sandbox in a user namespace inside the one that owns the rest.
    owner = linux.owner_of(others[-1])
    nested = os.fstat(owner).st_ino != os.fstat(users).st_ino
    for namespace in (owner, *others, *([users] if nested else [])):
        linux.call("setns", namespace, 0)
    _forbid_nesting(settings)
    for descriptor in (owner, users, *others):
        os.close(descriptor)
    if plan.ids:
        owners.become_root()
    linux.prctl(linux.DUMPABLE, 0)
    if plan.engine == "unshare":
        # Only a process inside the pid namespace can mount its /proc.
        in_child(lambda: mounting.build_root(plan), "its mounts failed: ")
    os.chdir("/")
    linux.drop_privileges(linux.ROOTS_CAPABILITIES if plan.ids else (), plan.syscall_filter)
    if plan.memory:
        linux.lower_limit(resource.RLIMIT_DATA, plan.memory)
    if plan.processes:
        ours = 4 if plan.engine == "unshare" else 3  # This one, init and its child, and unshare.
        linux.lower_limit(resource.RLIMIT_NPROC, plan.processes + ours)


def _forbid_nesting(settings: int) -> None:
    try:
        limit = os.open("max_user_namespaces", os.O_WRONLY, dir_fd=settings)
        os.write(limit, b"0")
        os.close(limit)
    except OSError as error:
        raise Refusal(f"nested user namespaces cannot be switched off: {error.strerror}") from None
    os.close(settings)


def in_child(task: "Callable[[], object]", failure: str) -> None:
    """Do it in a process of its own. Raises `Refusal`, with `failure` and then the cause."""
    complaints, complain = os.pipe()
    child = os.fork()
    if not child:
        try:
            task()
            os._exit(0)
        except Exception as error:
            os.write(complain, str(error).encode(errors="replace"))
        finally:
            os._exit(1)
    os.close(complain)
    with open(complaints, "rb") as reader:
        complaint = reader.read().decode()
    if os.waitpid(child, 0)[1]:
        raise Refusal(failure + complaint)
