"""Snapshots of a `local` sandbox: tar archives of its working directory and home.

tar runs inside the sandbox both ways, so a link planted there leads nowhere on the host. The
files are a stored format: `<id>.v1.tar`, with paths relative to the sandbox's root.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .. import _folders
from .._errors import ConfigError, ProviderError, UnsupportedError
from .._provider.abilities import Job
from .._results import SnapshotInfo
from . import calls, mounts, state
from .mounts import lies_in

_SUFFIX = ".v1.tar"
MOUNT_POINT = "/.snapshot.tar"
_TAR_SECONDS = 3600
_WILDCARD = re.compile(r"[\\*?\[]")
_HARMLESS = re.compile(r"as we read it|before we read it|padding with zeros|socket ignored")
# BusyBox's tar makes a folder read-only before it fills it. Each round opens those met so far.
_RESTORE_IN_ROUNDS = """
archive=$1 survey=$2 list=/tmp/.sandplug-read-only; shift 2; umask 0
until eval "$survey" >"$list.new" 2>/dev/null; cat "$list.new" >>"$list"
  xargs -0r chmod u+w <"$list.new"
  complaint=$(tar -xf "$archive" --no-same-permissions "$@" 2>&1)
do [ -s "$list.new" ] || { echo "$complaint" >&2; exit 2; }; done
xargs -0r chmod u-w <"$list" && rm "$list" "$list.new"
"""


def folder() -> Path:
    """Among the user's data rather than with the sandboxes: temporary folders get cleared."""
    if chosen := _folders.chosen():
        path = f"{chosen}/sandplug-{os.geteuid()}-snapshots"
        return Path(_folders.claim(path, "snapshots") if os.path.lexists(path) else path)
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data, "sandplug", "snapshots")


def locate(snapshot_id: str) -> Path:
    path = folder() / f"{snapshot_id}{_SUFFIX}"
    if not state.is_id(snapshot_id) or not path.is_file():
        raise ConfigError(f"There is no snapshot {snapshot_id!r}. list_snapshots() shows them.")
    return path


def listed() -> Iterator[SnapshotInfo]:
    for path in folder().glob(f"*{_SUFFIX}"):
        snapshot_id = path.name.removesuffix(_SUFFIX)
        with contextlib.suppress(FileNotFoundError):
            if state.is_id(snapshot_id):
                yield SnapshotInfo(snapshot_id, path.stat().st_mtime)


def delete(snapshot_id: str) -> None:
    if not state.is_id(snapshot_id):
        return
    (folder() / f"{snapshot_id}{_SUFFIX}").unlink(missing_ok=True)


def selection(workdir: str, shared: Sequence[str]) -> list[str]:
    """tar's arguments for what a snapshot holds. Host folders, mounted at `shared`, stay out."""
    roots = [mounts.WORKSPACE, mounts.HOME]
    # Any other working directory is the workspace under a second name, or a host folder.
    if lies_in(workdir, "/tmp", "/var/tmp"):
        roots.append(workdir)
    ours = [root for root in roots if not lies_in(root, *shared)]
    # Some BusyBox builds have no --exclude, so it is used only where a snapshot could reach.
    private = [*mounts.FOLDERS.values()]
    in_reach = [path for path in shared if lies_in(path, *private) or path in ("/home", "/var")]
    # tar tries a pattern at every depth, but only a whole path starts with a dot and a slash.
    left_out = [_WILDCARD.sub(r"\\\g<0>", path) for path in in_reach]
    return [*(f"--exclude=.{path}" for path in left_out), *(f".{root}" for root in ours)]


def save(sandbox: str, selected: Sequence[str]) -> str:
    if all(argument.startswith("-") for argument in selected):
        raise UnsupportedError(
            "This sandbox's files are all in host folders: there is none to save."
        )
    snapshot_id = state.new_id()
    draft = folder() / f"{snapshot_id}.draft"
    try:
        draft.parent.mkdir(0o700, parents=True, exist_ok=True)
        _remove_dead_drafts()
        try:
            with draft.open("xb") as file:
                os.fchmod(file.fileno(), 0o644)  # For the sandbox's user; the folder is private.
                _run(sandbox, ("tar", "-cf", "-", *selected), file.write)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(draft.with_name(snapshot_id + _SUFFIX))
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ProviderError(
            f"Cannot save a snapshot in {draft.parent}: {error.strerror}."
        ) from error
    return snapshot_id


def restore(sandbox: str, selected: Sequence[str] = ()) -> None:
    """`selected` is the new sandbox's own, so that nothing lands in its host folders."""
    exclusions = [argument for argument in selected if argument.startswith("-")]
    try:
        _run(sandbox, ("tar", "-xpf", MOUNT_POINT, *exclusions))
    except ProviderError as error:
        if "Permission denied" not in str(error):
            raise
        patterns = [exclusion.partition("=")[2] for exclusion in exclusions]
        pruned = [word for pattern in patterns for word in ("-path", pattern, "-prune", "-o")]
        roots = [argument for argument in selected if not argument.startswith("-")]
        survey = shlex.join(
            ["find", *roots, *pruned, "-type", "d", "!", "-perm", "-200", "-print0"]
        )
        _run(sandbox, ("sh", "-c", _RESTORE_IN_ROUNDS, "sh", MOUNT_POINT, survey, *exclusions))


def _remove_dead_drafts() -> None:
    for draft in folder().glob("*.draft"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > 2 * _TAR_SECONDS:
                draft.unlink()


def _run(sandbox: str, command: tuple[str, ...], write: Callable[[bytes], object] = len) -> None:
    complaint = bytearray()

    def hear(data: bytes) -> None:
        complaint[:] = (complaint + data)[-(2**16) :]

    job = Job(
        command=command,
        cwd="/",
        env={},
        stdin=b"",
        timeout=_TAR_SECONDS,
        on_stdout=write,  # type: ignore[arg-type]
        on_stderr=hear,
    )
    code = calls.run(sandbox, job)
    lines = complaint.decode(errors="replace").splitlines()
    faults = [line for line in lines if not _HARMLESS.search(line)]
    # GNU tar gives 1 for a file that was written to meanwhile, such as a server's log.
    if code != 0 and not (code == 1 and lines and not faults):
        reason = "; ".join(faults[:3])[:500] or ("it took too long" if code is None else code)
        raise ProviderError(f"tar failed in the sandbox: {reason}")
