"""Snapshots of a `local` sandbox: tar archives of its working directory and home.

tar runs inside the sandbox both ways, so a link planted there leads nowhere on the host. The
files are a stored format: `<id>.v1.tar`, with paths relative to the sandbox's root.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from .._errors import ConfigError, ProviderError
from .._provider.connection import Job
from .._results import SnapshotInfo
from . import calls, state

_SUFFIX = ".v1.tar"
MOUNT_POINT = "/.snapshot.tar"


def folder() -> Path:
    """Among the user's data rather than with the sandboxes: temporary folders get cleared."""
    if chosen := os.environ.get("SANDPLUG_STATE_DIR"):
        return Path(chosen, f"sandplug-{os.geteuid()}-snapshots")
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data, "sandplug", "snapshots")


def locate(snapshot_id: str) -> Path:
    path = folder() / f"{snapshot_id}{_SUFFIX}"
    if not state.is_id(snapshot_id) or not path.is_file():
        raise ConfigError(f"There is no snapshot {snapshot_id!r}. list_snapshots() shows them.")
    return path


def listed() -> Iterator[SnapshotInfo]:
    for path in folder().glob(f"*{_SUFFIX}"):
        yield SnapshotInfo(path.name.removesuffix(_SUFFIX), path.stat().st_mtime)


def delete(snapshot_id: str) -> None:
    if state.is_id(snapshot_id):
        (folder() / f"{snapshot_id}{_SUFFIX}").unlink(missing_ok=True)


def save(sandbox: str, arguments: list[str]) -> str:
    snapshot_id = state.new_id()
    draft = folder() / f"{snapshot_id}.draft"
    try:
        draft.parent.mkdir(0o700, parents=True, exist_ok=True)
        with draft.open("xb") as file:
            os.fchmod(file.fileno(), 0o644)  # For the sandbox's user; the folder is private.
            _tar(sandbox, ("-cf", "-", *arguments), file.write)
        draft.rename(draft.with_name(snapshot_id + _SUFFIX))
    except OSError as error:
        raise ProviderError(
            f"Cannot save a snapshot in {draft.parent}: {error.strerror}."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
    return snapshot_id


def restore(sandbox: str) -> None:
    _tar(sandbox, ("-xpf", MOUNT_POINT), lambda _: None)


def _tar(sandbox: str, arguments: tuple[str, ...], write: Callable[[bytes], object]) -> None:
    complaint = bytearray()
    job = Job(
        command=("tar", *arguments),
        cwd="/",
        env={},
        stdin=b"",
        timeout=3600,
        on_stdout=write,  # type: ignore[arg-type]
        on_stderr=lambda data: complaint.extend(data[: 500 - len(complaint)]),
    )
    code = calls.run(sandbox, job)
    # GNU tar gives 1 for a file that was written to meanwhile, such as a server's log.
    if code != 0 and not (code == 1 and b"changed as we read" in complaint):
        raise ProviderError(f"tar failed in the sandbox: {complaint.decode(errors='replace')}")
