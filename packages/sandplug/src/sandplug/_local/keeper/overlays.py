"""Gives a sandbox's writable layer the files of a snapshot, or of another sandbox."""

import os

from . import linux, owners, trees
from .plan import Plan


def fill(plan: Plan) -> None:
    """This changes the process's root, and so needs one of its own."""
    assert plan.ids and plan.overlay and plan.seed
    source = os.open(plan.seed, os.O_RDONLY)
    if os.path.isdir(plan.seed):
        entries = trees.walk(source)
    else:
        from . import archives  # tarfile is slow to import.

        entries = archives.read(open(source, "rb"), overlay=True)  # noqa: SIM115
    owners.enter_namespace(plan.ids)
    linux.forbid_imports()
    os.chroot(plan.overlay[1])
    os.chdir("/")
    owners.become_root()
    trees.write(entries, owners=owners.has_range(plan.ids))
