"""`sandplug cp`."""

from __future__ import annotations

import contextlib
import os
import posixpath
import sys
from collections.abc import Callable, Iterator

import click

from .. import Sandbox, create_sandbox
from .shared import require_uri

_BAR_STEPS = 1000


@click.command()
@click.option(
    "-s",
    "--sandbox",
    "uri",
    metavar="URI",
    envvar="SANDPLUG_SANDBOX",
    required=True,
    help="As `create` and `ls` print it. [default: $SANDPLUG_SANDBOX]",
)
@click.option("-q", "--quiet", is_flag=True, help="Show no progress bar.")
@click.option("--gitignore", is_flag=True, help="Send no .git, and nothing that git would ignore.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave this out of a tree.")
@click.argument("source")
@click.argument("target")
def cp(
    uri: str, quiet: bool, gitignore: bool, exclude: tuple[str, ...], source: str, target: str
) -> None:
    """Copy a file or a tree into or out of a sandbox. A leading : marks the sandbox's side.

    A file goes into TARGET if that is a folder or ends in a slash. A tree is merged into TARGET
    itself, so repeating the command changes nothing.
    """
    if source.startswith(":") == target.startswith(":"):
        raise click.UsageError(
            "Start exactly one path with a colon, for the sandbox's side: cp data.csv :data.csv"
        )
    if not (source and target):
        raise click.UsageError("A path is empty. The current folder is '.'.")
    if gitignore and source.startswith(":"):
        raise click.UsageError("--gitignore is for copying into a sandbox. Use --exclude.")
    require_uri(uri)
    with create_sandbox(uri) as sandbox, _progress_bar(quiet) as progress:
        if target.startswith(":"):
            remote = _remote_target(sandbox, source, target[1:] or ".")
            sandbox.upload(source, remote, progress=progress, gitignore=gitignore, exclude=exclude)
        else:
            remote = source[1:] or "."
            found = sandbox.stat(remote)  # Raises for a link that leads nowhere.
            if not found.is_dir and (target.endswith(("/", os.sep)) or os.path.isdir(target)):
                target = os.path.join(target, os.path.basename(remote))
            remote = _behind_link(sandbox, found.path)
            sandbox.download(remote, target, progress=progress, exclude=exclude)


def _behind_link(sandbox: Sandbox, path: str) -> str:
    """A link that is named itself stands for its target, as it does on the way in."""
    found = sandbox.run(["sh", "-c", '[ -L "$1" ] && readlink -f -- "$1"', "sh", path])
    return found.stdout.removesuffix(b"\n").decode(errors="surrogateescape") or path


def _remote_target(sandbox: Sandbox, source: str, target: str) -> str:
    if os.path.isdir(source):
        return target
    with contextlib.suppress(FileNotFoundError):
        if target.endswith("/") or sandbox.stat(target).is_dir:
            return posixpath.join(target, os.path.basename(source))
    return target


@contextlib.contextmanager
def _progress_bar(quiet: bool) -> Iterator[Callable[[int, int], None] | None]:
    if quiet or not sys.stderr.isatty():
        yield None
        return
    # In fixed steps, because the total is not known at first.
    with click.progressbar(
        length=_BAR_STEPS, file=sys.stderr, item_show_func=lambda size: size and str(size)
    ) as bar:

        def advance(done: int, total: int) -> None:
            steps = _BAR_STEPS * done // total if total else _BAR_STEPS
            bar.update(steps - bar.pos, f"{done / 2**20:.1f} of {total / 2**20:.1f} MiB")  # type: ignore[arg-type]

        yield advance
