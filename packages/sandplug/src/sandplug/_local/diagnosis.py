"""Tries each step that images and limits need, for `sandplug doctor`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from .._errors import SandboxError
from . import ids, state, workers
from .keeper import seccomp
from .keeper.plan import NO_RANGE, Refusal
from .options import LocalOptions

NAMESPACES = (
    "It needs unprivileged user namespaces: check the sysctls user.max_user_namespaces and, on "
    "Ubuntu, kernel.apparmor_restrict_unprivileged_userns; inside a container, its seccomp profile."
)
APPARMOR = (
    "For images, an AppArmor rule for bwrap is not enough: set that sysctl to 0, or give this "
    "Python a profile with `userns,`."
)
OVERLAYS = (
    "An overlay needs Linux 5.12, and $SANDPLUG_STATE_DIR and $XDG_CACHE_HOME on a file system "
    "such as ext4, XFS or Btrfs: not NFS, nor a container's own overlay."
)


def extras(
    options: LocalOptions, trouble_with: Callable[[LocalOptions], str | None]
) -> Iterator[tuple[bool, str]]:
    """What works beyond a plain sandbox. A lack is a fault only if the options need it."""
    if not seccomp.is_known():
        yield not options.seccomp, f"there is no system-call filter for {os.uname().machine}"
    if trouble := trouble_with(LocalOptions(cpu=1)):
        yield not options.cpu, f"cpu is refused, and memory may bound only each process: {trouble}"
    else:
        yield True, "a control group bounds the whole sandbox"
    needs_image = options.image or options.dockerfile
    if trouble := trouble_with(LocalOptions(user="root")):
        yield not needs_image, f"image and user do not work: {trouble}"
    elif trouble := _trouble_with_overlays():
        yield not needs_image, f"image does not work: {trouble}. {OVERLAYS}"
    elif ids.is_single(ids.id_map()):
        yield options.user in (None, "root", "0"), f"images work, but only as root: {NO_RANGE}"
    else:
        yield True, "images work, with 65536 users"


def _trouble_with_overlays() -> str | None:
    """Sandboxes write beside their sockets, and builds into the cache."""
    from .images.store import Store

    try:
        store = Store()
        with store.locked():
            for parent in (Path(state.state_folder("local")), None):
                with store.draft(parent) as draft:
                    workers.run("place", store.overlay([], draft), "/probe/", None, None)
    except (Refusal, SandboxError) as error:
        return str(error).rstrip(".")
    return None
