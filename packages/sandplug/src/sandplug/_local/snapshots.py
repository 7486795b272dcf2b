"""Snapshots of a `local` sandbox. Their files are a stored format: see docs/formats.md.

Without an image, a snapshot is a tar archive of the working directory and the home. tar runs
inside the sandbox both ways, so a link planted there leads nowhere on the host. With an image, it
is an archive of the writable layer, and names the layers below.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from .._errors import ConfigError, ProviderError, UnsupportedError
from .._provider.abilities import Job
from .._results import SnapshotInfo
from . import calls, mounts, state, workers
from .keeper.plan import Refusal
from .mounts import lies_in

_FOLDERS, _LAYER, _DETAILS = ".v1.tar", ".v2.tar", ".json"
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
    return state.data_folder("snapshots")


def locate(snapshot_id: str) -> Path:
    for suffix in (_FOLDERS, _LAYER):
        path = folder() / f"{snapshot_id}{suffix}"
        if state.is_id(snapshot_id) and path.is_file():
            return path
    raise ConfigError(f"There is no snapshot {snapshot_id!r}. list_snapshots() shows them.")


def image_of(snapshot_id: str) -> dict[str, Any] | None:
    """The image that the snapshot lies on, if it has one."""
    path = locate(snapshot_id)
    if path.name.endswith(_FOLDERS):
        return None
    details = _details(snapshot_id)
    if details.get("size") != path.stat().st_size:
        raise ProviderError(f"The snapshot {path} is damaged, or its {_DETAILS} file is.")
    image: dict[str, Any] = details["image"]
    return image


def needed_layers() -> set[str]:
    images = (_details(info.id).get("image", {}) for info in listed())
    return {layer for image in images for layer in image.get("layers", ())}


def listed() -> Iterator[SnapshotInfo]:
    for path in folder().glob("*.v[12].tar"):
        snapshot_id = path.name.partition(".")[0]
        with contextlib.suppress(FileNotFoundError):
            if state.is_id(snapshot_id):
                labels = _details(snapshot_id).get("labels", {})
                yield SnapshotInfo(snapshot_id, path.stat().st_mtime, labels)


def delete(snapshot_id: str) -> None:
    if state.is_id(snapshot_id):
        for suffix in (_FOLDERS, _LAYER, _DETAILS):
            (folder() / f"{snapshot_id}{suffix}").unlink(missing_ok=True)


def _details(snapshot_id: str) -> dict[str, Any]:
    try:
        details: dict[str, Any] = json.loads((folder() / f"{snapshot_id}{_DETAILS}").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return details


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


def save(sandbox: str, selected: Sequence[str], labels: Mapping[str, str]) -> str:
    if all(argument.startswith("-") for argument in selected):
        raise UnsupportedError(
            "This sandbox's files are all in host folders: there is none to save."
        )
    details = {"labels": dict(labels)} if labels else {}
    command = ("tar", "-cf", "-", *selected)
    return _store(_FOLDERS, details, lambda file: _run(sandbox, command, file.write))


def save_layer(sandbox: str, image: dict[str, Any], labels: Mapping[str, str]) -> str:
    from .images.store import Store

    def write(file: IO[bytes]) -> None:
        try:
            workers.run("pack", f"{sandbox}/upper", output=file)
        except Refusal as refusal:
            raise OSError(0, str(refusal)) from None
        finally:
            state.check_serving(sandbox)

    with Store().locked():  # The sandbox may end, and its layers go, before this one names them.
        return _store(_LAYER, {"labels": dict(labels), "image": image}, write)


def _store(suffix: str, details: dict[str, Any], write: Callable[[IO[bytes]], None]) -> str:
    snapshot_id = state.new_id()
    draft = folder() / f"{snapshot_id}.draft"
    try:
        draft.parent.mkdir(0o700, parents=True, exist_ok=True)
        _remove_dead_drafts()
        try:
            with draft.open("xb") as file:
                os.fchmod(file.fileno(), 0o644)  # For the sandbox's user; the folder is private.
                write(file)
                file.flush()
                os.fsync(file.fileno())
            if details:
                with draft.with_suffix(_DETAILS).open("x") as text:
                    json.dump(details | {"size": draft.stat().st_size}, text)
                    text.flush()
                    os.fsync(text.fileno())
            draft.rename(draft.with_name(snapshot_id + suffix))
        except BaseException:
            delete(snapshot_id)
            raise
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
                draft.with_suffix(_DETAILS).unlink(missing_ok=True)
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
