"""The folders in which sandplug keeps a user's state on this machine."""

from __future__ import annotations

import os
import stat
import sys

from ._errors import ConfigError


def chosen() -> str | None:
    """`$SANDPLUG_STATE_DIR`. Where no shell has set it, as in an MCP client, it may hold a `~`."""
    folder = os.environ.get("SANDPLUG_STATE_DIR")
    return os.path.realpath(os.path.expanduser(folder)) if folder else None


def claim(folder: str, contents: str, mode: int = 0o700) -> str:
    """Make the folder, or check that it is ours: its parent may be open to every user."""
    try:
        if not os.path.lexists(folder):
            os.makedirs(folder, mode, exist_ok=True)
            os.chmod(folder, mode)  # Whatever the umask.
        status = os.lstat(folder)
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(0, "it is a file or a link")
        if sys.platform != "win32" and status.st_uid != os.geteuid():
            raise PermissionError(0, "it belongs to another user")
    except OSError as error:
        raise ConfigError(
            f"Cannot keep {contents} in {folder}: {error.strerror}. "
            "Set SANDPLUG_STATE_DIR to a folder of yours."
        ) from error
    return folder
