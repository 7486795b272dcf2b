"""Lets a sandbox started by root reach the folders that root chose for it.

The engine runs as an unprivileged user, who cannot pass through /root and owns none of root's
files. So the keeper, in a mount namespace of its own, gives such folders a path that anyone can
walk, and maps the owner of a shared folder to that user.
"""

import os

from . import linux
from .plan import Mount, Refusal

_STAGE = "/sys"  # It exists everywhere, and neither the keeper nor an engine looks at it.
_OWNED = ("share", "volume")


def expose(mounts: list[Mount], user: int, count: int) -> list[Mount]:
    """The sandbox has `count` uids, from `user` on."""
    chosen = [
        index
        for index, (kind, source, _) in enumerate(mounts)
        if kind.startswith(_OWNED) or (kind in ("ro", "rw") and not _anyone_reaches(source))
    ]
    if not chosen:
        return mounts
    try:
        linux.call("unshare", linux.NEW_MOUNTS)
        linux.call("mount", None, "/", None, linux.MS_REC | linux.MS_SLAVE, None)
        trees = [linux.clone_tree(mounts[index][1]) for index in chosen]
    except OSError as error:
        for index in chosen:
            _check_unmapped(mounts[index], error, reachable=_anyone_reaches(mounts[index][1]))
        return mounts

    exposed = list(mounts)
    linux.call("mount", "tmpfs", _STAGE, "tmpfs", 0, "mode=755")
    for index, tree in zip(chosen, trees, strict=True):
        kind, _, target = mounts[index]
        if kind.startswith(_OWNED):
            try:
                status = os.fstat(tree)
                if kind.startswith("volume"):  # It keeps every owner, as the sandbox sees them.
                    _map_owners(tree, (0, 0), user, count)
                else:
                    _map_owners(tree, (status.st_uid, status.st_gid), user, 1)
            except OSError as error:
                _check_unmapped(mounts[index], error, reachable=True)
        stand_in = f"{_STAGE}/{index}"
        make_mount_point(stand_in, is_folder=os.fstat(tree).st_mode & 0o170000 == 0o40000)
        linux.attach_tree(tree, stand_in)
        os.close(tree)
        exposed[index] = (kind, stand_in, target)
    return exposed


def make_mount_point(path: str, *, is_folder: bool) -> None:
    os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
    if not os.path.exists(path):
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o644))


def _anyone_reaches(path: str) -> bool:
    while path != "/":
        path = os.path.dirname(path)
        if not os.stat(path).st_mode & 1:
            return False
    return True


def _check_unmapped(mount: Mount, cause: OSError, *, reachable: bool) -> None:
    kind, source, _ = mount
    needed = {"share-rw": 6, "volume-rw": 6, "share-ro": 4}.get(kind, 0)
    if not reachable or os.stat(source).st_mode & needed != needed:
        raise Refusal(
            f"{source} is closed to the sandbox's unprivileged user, and its owner cannot be "
            f"mapped here ({cause.strerror}). Open it to others, or start sandplug as its owner"
        )


def _map_owners(tree: int, first: tuple[int, int], user: int, count: int) -> None:
    """A mapping is described by a user namespace, which takes a process to make."""
    made, done = os.pipe(), os.pipe()
    child = os.fork()
    if not child:
        try:
            os.close(done[1])
            linux.call("unshare", linux.NEW_USERS)
            os.close(made[1])
            os.read(done[0], 1)
        finally:
            os._exit(0)
    os.close(made[1])
    try:
        os.read(made[0], 1)
        for name, owner in zip(("uid_map", "gid_map"), first, strict=True):
            with open(f"/proc/{child}/{name}", "wb", buffering=0) as table:
                table.write(b"%d %d %d" % (owner, user, count))
        with open(f"/proc/{child}/ns/user", "rb") as namespace:
            linux.map_owners(tree, namespace.fileno())
    finally:
        for end in (made[0], *done):
            os.close(end)
        os.waitpid(child, 0)
