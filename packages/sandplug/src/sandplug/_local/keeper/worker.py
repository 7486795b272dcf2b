"""Does one task on layers, as the root of a user namespace that owns their files.

It reads the task's name, the map of ids and the arguments, then any archive, from its input.
A task that follows paths first makes the tree its root, so that no link can lead out of it.
"""

import glob
import io
import marshal
import os
import resource
import stat
import sys
import tarfile
from collections.abc import Iterable, Iterator
from typing import cast

from . import archives, linux, mounting, owners, trees
from .plan import IdMap, Overlay, Refusal
from .removing import remove_tree

_MEMORY_BYTES = 2**30  # An archive's header may claim any size, and is read whole.


def unpack(ids: IdMap, folder: str, most_bytes: int) -> None:
    _confine(folder)
    entries = archives.as_layer(archives.read(_input()), most_bytes)
    trees.write(entries, owners=owners.has_range(ids))


def pack(ids: IdMap, folder: str) -> None:
    archives.write(trees.walk(os.open(folder, os.O_RDONLY)), sys.stdout.buffer)


def export(ids: IdMap, overlay: Overlay, patterns: list[str]) -> None:
    """Write the sources of a `COPY --from`, under the names that they get in the destination."""
    _enter_image(overlay)
    archives.write((entry for each in patterns for entry in _sources(each)), sys.stdout.buffer)


def place(ids: IdMap, overlay: Overlay, target: str, owner: str | None, mode: int | None) -> None:
    """Add an archive such as `export` writes. A `target` that ends in a slash is a folder."""
    _enter_image(overlay)
    chosen = None
    if owner and owners.has_range(ids):
        name, _, group = owner.partition(":")
        chosen = owners.look_up(
            os.fsencode(f"{name}:{name}" if name.isdigit() and not group else owner)
        )
        owners.check_mapped(chosen, ids)
    is_folder = target.endswith("/") or os.path.isdir(target)
    target = os.path.realpath(target)
    if is_folder:
        mounting.make_folders(target, chosen)

    def placed(entries: Iterable[trees.Entry]) -> Iterator[trees.Entry]:
        for entry in entries:
            entry.path = target if entry.was_named and not is_folder else f"{target}/{entry.path}"
            mounting.make_folders(os.path.dirname(entry.path), chosen)
            entry.same_as = entry.same_as and f"{target}/{entry.same_as}"
            if chosen:
                entry.uid, entry.gid = chosen[:2]
            if mode is not None:
                entry.mode = stat.S_IFMT(entry.mode) | mode
            yield entry

    trees.write(placed(archives.read(_input())), owners=owners.has_range(ids), merge=True)


def remove(ids: IdMap, folders: list[str]) -> None:
    for folder in folders:
        remove_tree(folder)


def _sources(pattern: str) -> Iterator[trees.Entry]:
    paths = sorted(glob.glob("/" + pattern.lstrip("/"), include_hidden=True))
    if not paths and not any(character in pattern for character in "*?["):
        raise Refusal(f"{pattern} is not there")
    for path in paths:
        entry, _, opened = trees.examine(os.path.realpath(path), os.path.basename(path), None)
        if opened is not None and stat.S_ISDIR(entry.mode):
            yield from trees.walk(opened)
        else:
            entry.was_named = True
            yield entry
        if opened is not None:
            os.close(opened)


def _enter_image(overlay: Overlay) -> None:
    linux.call("unshare", linux.NEW_MOUNTS)
    _confine(mounting.mount_overlay(overlay))


def _confine(folder: str) -> None:
    linux.forbid_imports()
    os.chroot(folder)
    os.chdir("/")
    owners.become_root()


def _input() -> io.BufferedReader:
    return cast(io.BufferedReader, sys.stdin.buffer)


def main() -> None:
    name, ids, arguments = marshal.load(sys.stdin.buffer)
    os.umask(0o022)
    linux.lower_limit(resource.RLIMIT_DATA, _MEMORY_BYTES)
    tasks = {task.__name__: task for task in (unpack, pack, export, place, remove)}
    try:
        owners.enter_namespace(ids)
        tasks[name](ids, *arguments)
        while sys.stdin.buffer.read(2**16):  # An archive may be padded past its end.
            pass
    except (OSError, Refusal, tarfile.TarError, ValueError, OverflowError, MemoryError) as error:
        os.write(2, (str(error) or "it takes too much memory").encode(errors="replace"))
        os._exit(1)
    os._exit(0)
