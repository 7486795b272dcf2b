"""Where a user's sandboxes live on the host, and how their sockets are reached."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import time
from pathlib import Path

from .. import _folders
from .._errors import ProviderError, SandboxGoneError, UnsupportedError
from .keeper.plan import CRASH_SUFFIX

_LAST_WORDS_SECONDS = 0.5
_ID = re.compile(r"[0-9a-f]{16}")


def state_folder(provider: str) -> str:
    """Not under $TMPDIR or $HOME, which differ between processes that must find one another."""
    if os.name != "posix":
        raise UnsupportedError(f"{provider} needs a POSIX system. Use docker or a cloud provider.")
    root = f"{_folders.chosen() or os.path.realpath('/var/tmp')}/sandplug-{os.geteuid()}"
    # Root's sandboxes run as other users, who must be able to pass through.
    mode = 0o700 if os.geteuid() else 0o711
    _folders.claim(root, "sandboxes", mode)
    return _folders.claim(f"{root}/{provider}", "sandboxes", mode)


def data_folder(contents: str) -> Path:
    """Among the user's data rather than with the sandboxes: temporary folders get cleared."""
    if chosen := _folders.chosen():
        path = f"{chosen}/sandplug-{os.geteuid()}-{contents}"
        return Path(_folders.claim(path, contents) if os.path.lexists(path) else path)
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data, "sandplug", contents).absolute()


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
            raise (cut_off if name == "calls" else gone)(folder) from error
        if isinstance(error, OSError):
            raise ProviderError(f"Cannot reach the sandbox: {error.strerror}.") from error
        raise
    return peer


def check_serving(folder: str) -> None:
    """After its files were read from outside: they go only once its spawner has."""
    connect(folder, "calls").close()


def cut_off(folder: str) -> SandboxGoneError:
    """`gone`, for a call that failed."""
    return ending(folder) or gone(folder)


def ending(folder: str) -> SandboxGoneError | None:
    """`gone`, if the keeper ends within a moment. It notes a crash before it closes `control`."""
    with contextlib.suppress(OSError, SandboxGoneError), connect(folder, "control") as keeper:
        keeper.settimeout(_LAST_WORDS_SECONDS)
        try:
            keeper.recv(1)
        except TimeoutError:
            return gone(folder) if os.path.exists(folder + CRASH_SUFFIX) else None
    return gone(folder)


def remove_old_crash_notes(root: str) -> None:
    for name in os.listdir(root):
        with contextlib.suppress(FileNotFoundError):
            path = f"{root}/{name}"
            if name.endswith(CRASH_SUFFIX) and time.time() - os.stat(path).st_mtime > 86400:
                os.unlink(path)


def gone(folder: str) -> SandboxGoneError:
    name = os.path.basename(folder)
    if is_id(name):
        with contextlib.suppress(OSError), open(folder + CRASH_SUFFIX) as note:
            return SandboxGoneError(f"Sandbox {name} is gone: {note.read()}. Create a new one.")
    return SandboxGoneError(
        f"Sandbox {name} is gone: it was destroyed, reached its ttl, ended "
        "with its owner, or is another user's. Create a new one."
    )
