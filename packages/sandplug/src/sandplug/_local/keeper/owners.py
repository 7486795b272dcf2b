"""User namespaces in which root is nobody of importance on the host, and the accounts in them."""

import os
import stat

from . import linux
from .plan import NO_RANGE, IdMap, Refusal
from .starting import Identity

_TABLE_BYTES = 2**22


def has_range(ids: IdMap) -> bool:
    return sum(count for _, _, count in ids[0]) > 1


def enter_namespace(ids: IdMap) -> None:
    """Move into a new user namespace. Files open as the caller's until `become_root`."""
    pid = os.getpid()
    entered, signal = os.pipe()
    # Only a process that stays outside may write maps of more than its own ids.
    helper = os.fork()
    if not helper:
        try:
            os.close(signal)
            if os.read(entered, 1):
                _write_maps(pid, ids)
            os._exit(0)
        except OSError as error:
            os._exit(error.errno or 1)
        finally:
            os._exit(1)
    os.close(entered)
    try:
        linux.call("unshare", linux.NEW_USERS)
        os.write(signal, b".")
    finally:
        os.close(signal)
        code = os.waitstatus_to_exitcode(os.waitpid(helper, 0)[1])
    if code:
        writer = f"{ids[2]}/newuidmap" if ids[2] else "the kernel"
        raise Refusal(f"{writer} refused the map of user ids: {os.strerror(code)}")


def become_root() -> None:
    try:  # noqa: SIM105
        os.setgroups([])
    except PermissionError:
        pass  # A user's namespace with one id cannot drop groups.
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)


def _write_maps(pid: int, ids: IdMap) -> None:
    users, groups, programs = ids
    if not programs and os.geteuid():
        _write(f"/proc/{pid}/setgroups", "deny")
    for kind, ranges in (("uid", users), ("gid", groups)):
        if programs:
            words = [str(number) for each in ranges for number in each]
            argv = [f"{programs}/new{kind}map", str(pid), *words]
            if os.waitpid(os.posix_spawn(argv[0], argv, {}), 0)[1]:
                raise PermissionError(1, argv[0])
        else:
            _write(f"/proc/{pid}/{kind}_map", "\n".join(" ".join(map(str, r)) for r in ranges))


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def look_up(user: bytes) -> Identity:
    """`name-or-uid[:group]`, by the files under the current root. No library of its is loaded."""
    name, _, group = user.partition(b":")
    name = name or b"0"
    column = 2 if name.isdigit() else 0
    account = next((row for row in _table("/etc/passwd", 6) if row[column] == name), None)
    if account and account[3].isdigit():
        uid, gid, home = int(account[2]), int(account[3]), account[5] or b"/"
    elif name in (b"root", b"0"):
        uid, gid, home = 0, 0, b"/root"
    elif name.isdigit():
        uid, gid, home = int(name), 0, b"/"
    else:
        raise Refusal(f"there is no user {os.fsdecode(name)!r} in the sandbox's /etc/passwd")
    groups = _table("/etc/group", 4)
    if not group:
        others = [int(row[2]) for row in groups if account and account[0] in row[3].split(b",")]
        return uid, gid, [gid, *others], home
    number = next(
        (row[2] for row in groups if row[0] == group), b"0" if group == b"root" else group
    )
    if not number.isdigit():
        raise Refusal(f"there is no group {os.fsdecode(group)!r} in the sandbox's /etc/group")
    return uid, int(number), [int(number)], home


def check_mapped(identity: Identity, ids: IdMap) -> None:
    highest = max(identity[:2])
    if highest and not has_range(ids):
        raise Refusal(f"commands cannot run as uid {identity[0]}, gid {identity[1]}: {NO_RANGE}")
    if highest > 65535:
        raise Refusal(f"the id {highest} is past 65535, the last that the sandbox has")


def _table(path: str, columns: int) -> list[list[bytes]]:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            text = file.read(_TABLE_BYTES) if is_file else b""
    except OSError:
        return []
    rows = (line.split(b":") for line in text.splitlines())
    return [row for row in rows if len(row) >= columns and row[2].isdigit() and len(row[2]) < 11]
