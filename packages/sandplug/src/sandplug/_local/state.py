"""Where a user's sandboxes live on the host, and how their sockets are reached."""

from __future__ import annotations

import os
import re
import socket
import stat

from .._errors import ConfigError, ProviderError, SandboxGoneError, UnsupportedError

_ID = re.compile(r"[0-9a-f]{16}")


def state_folder(provider: str) -> str:
    """Not under $TMPDIR or $HOME, which differ between processes that must find one another."""
    if os.name != "posix":
        raise UnsupportedError(f"{provider} needs a POSIX system. Use docker or a cloud provider.")
    chosen = os.environ.get("SANDPLUG_STATE_DIR")
    root = os.path.realpath(chosen or "/var/tmp") + f"/sandplug-{os.geteuid()}"
    folder = f"{root}/{provider}"
    # Root's sandboxes run as other users, who must be able to pass through.
    mode = 0o700 if os.geteuid() else 0o711
    try:
        for path in (root, folder):
            if not os.path.lexists(path):
                os.makedirs(path, mode, exist_ok=True)
                os.chmod(path, mode)
            status = os.lstat(path)
            if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
                raise PermissionError(0, "it belongs to another user")
    except OSError as error:
        raise ConfigError(
            f"Cannot keep sandboxes in {root}: {error.strerror}. "
            "Set SANDPLUG_STATE_DIR to a folder of yours."
        ) from error
    return folder


def new_id() -> str:
    return os.urandom(8).hex()


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def connect(folder: str, name: str) -> socket.socket:
    peer = socket.socket(socket.AF_UNIX)
    try:
        peer.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        if len(os.fsencode(folder)) < 90:
            peer.connect(f"{folder}/{name}")
        else:  # A socket's address has room for about 100 bytes.
            handle = os.open(folder, os.O_RDONLY)
            try:
                peer.connect(f"/proc/self/fd/{handle}/{name}")
            finally:
                os.close(handle)
    except BaseException as error:
        peer.close()
        if isinstance(error, FileNotFoundError | ConnectionError):
            raise gone(folder) from error
        if isinstance(error, OSError):
            raise ProviderError(f"Cannot reach the sandbox: {error.strerror}.") from error
        raise
    return peer


def gone(folder: str) -> SandboxGoneError:
    return SandboxGoneError(
        f"Sandbox {os.path.basename(folder)} is gone: it was destroyed, reached its ttl, ended "
        "with its owner, or is another user's. Create a new one."
    )
