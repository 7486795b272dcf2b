"""Removes folders whose content a sandbox has made."""

import os


def remove_tree(folder: str) -> None:
    """rm copes with any depth, and chmod opens what the sandbox's user has closed."""
    try:
        _remove_few(folder, depth=4)  # A sandbox that was hardly used needs no process for this.
    except OSError:
        line = 'exec 2>/dev/null; rm -rf "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }'
        env = {"PATH": "/usr/bin:/bin:/run/current-system/sw/bin"}
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", line, folder], env), 0)


def _remove_few(name: str, depth: int, parent: int | None = None) -> None:
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        with os.scandir(folder) as listing:
            for count, entry in enumerate(listing):
                if count > 32 or not depth:
                    raise OSError("too many files")
                if entry.is_dir(follow_symlinks=False):
                    _remove_few(entry.name, depth - 1, folder)
                else:
                    os.unlink(entry.name, dir_fd=folder)
    finally:
        os.close(folder)
    os.rmdir(name, dir_fd=parent)
