"""The `--copy` option of `run`, `shell` and `mcp`."""

from __future__ import annotations

import os
from collections.abc import Iterable

import click

from .. import Sandbox
from .._ops import arguments

Copy = tuple[str, str]


def _split(copy: str) -> Copy:
    drive, rest = os.path.splitdrive(copy)
    local, _, remote = (rest, "", "") if os.path.exists(copy) else rest.partition(":")
    local = os.path.expanduser(drive + local)
    os.stat(local)  # Fails before a sandbox is made.
    name = "." if os.path.samefile(local, ".") else os.path.basename(os.path.abspath(local))
    if not remote or (remote.endswith("/") and not os.path.isdir(local)):
        remote += name
    return os.path.realpath(local), arguments.path(remote)


copy_option = click.option(
    "--copy",
    "copies",
    multiple=True,
    metavar="LOCAL[:REMOTE]",
    callback=lambda _, __, given: [_split(copy) for copy in given],
    help="Upload this first. Repeatable.",
)


async def upload_all(sandbox: Sandbox, copies: Iterable[Copy]) -> None:
    for local, remote in copies:
        try:
            await sandbox.aupload(local, remote)
        except IsADirectoryError:
            if os.path.isdir(local):
                raise
            await sandbox.aupload(local, f"{remote}/{os.path.basename(local)}")
