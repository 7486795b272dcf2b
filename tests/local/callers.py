"""Turns a process of root's into an ordinary user's, with or without a range of further ids.

The accounts and the open folders exist only in a mount namespace of that process's own.
"""

import os
import sys
import tempfile
from pathlib import Path

from sandplug._local.keeper import linux

USERS = {"ordinary user": 61234, "user with a range": 61235}
FIRST_SUBORDINATE = 0x7000_0000


def become(uid):
    linux.call("unshare", linux.NEW_MOUNTS)
    linux.call("mount", None, "/", None, linux.MS_REC | linux.MS_PRIVATE, None)
    _open_the_way_to({Path(each).resolve() for each in (sys.base_prefix, sys.prefix, Path.cwd())})
    if uid == USERS["user with a range"]:
        _cover("/etc/passwd", f"tester:x:{uid}:{uid}::/nonexistent:/bin/sh\n")
        for table in ("/etc/subuid", "/etc/subgid"):
            _cover(table, f"tester:{FIRST_SUBORDINATE}:65536\n")
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    linux.prctl(linux.DUMPABLE, 1)


def _open_the_way_to(folders):
    """This Python and this checkout may be in root's home."""
    closed = {above for each in folders for above in each.parents if not above.stat().st_mode & 1}
    hidden = sorted(each for each in folders if closed & set(each.parents))
    trees = [linux.clone_tree(str(each)) for each in hidden]
    for folder in closed:
        if folder.exists():
            linux.call("mount", "tmpfs", str(folder), "tmpfs", 0, "mode=755")
    for folder, tree in zip(hidden, trees, strict=True):
        folder.mkdir(parents=True, exist_ok=True)
        linux.attach_tree(tree, str(folder))


def _cover(path, text):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        os.chmod(file.name, 0o644)
        linux.attach_tree(linux.clone_tree(file.name), path)
