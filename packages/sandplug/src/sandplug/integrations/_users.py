"""Reads and writes a file with another user's rights. `Sandbox` takes `user` for commands only."""

from __future__ import annotations

import errno
import os

from .. import RunResult, Sandbox
from .._ops.commands import running
from .._ops.files import writing
from .._wire.runtime import Runtime

_SYSTEM = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_FILE_ERRORS = (errno.EACCES, errno.ENOENT, errno.EISDIR, errno.ENOTDIR)


async def read_as(sandbox: Sandbox, file: str, user: str, limit: int) -> bytes:
    result = await sandbox.arun(["cat", "--", file], env=_SYSTEM, user=user, max_output=limit)
    return _checked(result, file)


async def write_as(sandbox: Sandbox, file: str, content: str | bytes, user: str) -> None:
    async def write(runtime: Runtime, path: str) -> None:
        await writing.write(runtime.as_user(running.checked_user(user)), path, content)

    await sandbox._ado(write, file)


def _checked(result: RunResult, file: str) -> bytes:
    if result.timed_out:
        raise TimeoutError(f"Timed out on {file}.")
    if not result.exit_code:
        return result.stdout
    complaint = result.stderr.decode(errors="replace").strip()
    for number in _FILE_ERRORS:
        if complaint.endswith(os.strerror(number)):
            raise OSError(number, os.strerror(number), file)
    raise OSError(errno.EIO, complaint, file)
