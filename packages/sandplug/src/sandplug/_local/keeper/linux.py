"""The system calls that Python 3.11 does not offer."""

import contextlib
import ctypes
import fcntl
import os
import resource
import socket
import struct
import sys

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
NEW_CGROUP, NEW_UTS, NEW_IPC, NEW_PIDS, NEW_NETWORK = 1 << 25, 1 << 26, 1 << 27, 1 << 29, 1 << 30
MS_NOSUID, MS_NODEV, MS_NOEXEC = 2, 4, 8
MS_REC, MS_PRIVATE, MS_SLAVE = 0x4000, 0x40000, 0x80000
ATTR_READ_ONLY, ATTR_NOSUID, ATTR_NODEV, ATTR_IDMAP = 1, 2, 4, 0x100000
PARENT_DEATH_SIGNAL, DUMPABLE, DROP_BOUNDING, SUBREAPER, NO_NEW_PRIVILEGES = 1, 4, 24, 36, 38
_CWD, _EMPTY_PATH, _RECURSIVE = -100, 0x1000, 0x8000
# These numbers are the same on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _PIDFD_OPEN, _MOUNT_SETATTR = 428, 429, 434, 442
_KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219}
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE and
# SYS_CHROOT. They hold only for what the sandbox's own user namespace owns.
ROOTS_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7, 8, 10, 18)

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | str | bytes | None) -> int:
    converted = [
        ctypes.c_long(each) if isinstance(each, int) else each and os.fsencode(each)
        for each in arguments
    ]
    result: int = getattr(_libc, name)(*[b"" if each == "" else each for each in converted])
    if result < 0:
        code = ctypes.get_errno()
        paths = " ".join(each for each in arguments if isinstance(each, str))
        raise OSError(code, f"{name} {paths}".strip() + f": {os.strerror(code)}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def open_process(pid: int) -> int:
    """A descriptor that becomes readable at its exit. Not every Python has `os.pidfd_open`."""
    return call("syscall", _PIDFD_OPEN, pid, 0)


def clone_tree(path: str) -> int:
    return call("syscall", _OPEN_TREE, _CWD, path, 1 | os.O_CLOEXEC | _RECURSIVE)


def attach_tree(tree: int, path: str) -> None:
    call("syscall", _MOVE_MOUNT, tree, "", _CWD, path, 4)


def restrict(path: str, attributes: int, *, recursive: bool = True) -> None:
    settings = struct.pack("4Q", attributes, 0, 0, 0)
    call(
        "syscall",
        _MOUNT_SETATTR,
        _CWD,
        path,
        _RECURSIVE if recursive else 0,
        settings,
        len(settings),
    )


def map_owners(tree: int, user_namespace: int) -> None:
    settings = struct.pack("4Q", ATTR_IDMAP, 0, 0, user_namespace)
    call("syscall", _MOUNT_SETATTR, tree, "", _EMPTY_PATH | _RECURSIVE, settings, len(settings))


def owner_of(namespace: int) -> int:
    return fcntl.ioctl(namespace, 0xB701)  # NS_GET_USERNS


def raise_loopback() -> None:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 0x49))  # SIOCSIFFLAGS


def drop_privileges(kept: tuple[int, ...], syscall_filter: bytes) -> None:
    """Leave only the `kept` capabilities to inherit or regain, and not the caller's keyring."""
    with contextlib.suppress(KeyError, OSError):  # No keyrings here, or none left in the quota.
        call("syscall", _KEYCTL[os.uname().machine], 1, None)
    try:
        for capability in range(64):
            if capability not in kept:
                prctl(DROP_BOUNDING, capability)
    except OSError as error:
        if error.errno != 22:  # EINVAL ends the list.
            raise
    if not kept:  # Where there is a root user, su and sudo may lead to it.
        prctl(NO_NEW_PRIVILEGES, 1)
    filter_calls(syscall_filter)
    mask = sum(1 << capability for capability in kept)
    call("capset", struct.pack("Ii", 0x20080522, 0), struct.pack("6I", mask, mask, 0, 0, 0, 0))
    prctl(DUMPABLE, 0)


def filter_calls(program: bytes) -> None:
    if program:
        steps = ctypes.create_string_buffer(program, len(program))
        header = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
        call("prctl", 22, 2, header, 0, 0)  # PR_SET_SECCOMP, SECCOMP_MODE_FILTER


def lower_limit(kind: int, value: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (value if ceiling < 0 else min(value, ceiling),) * 2)


def forbid_imports() -> None:
    """Under another root, Python's own paths lead to files that the sandbox has written."""
    sys.meta_path.clear()


def become(user: int | None) -> None:
    if user is not None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
