"""A container's files, through the engine's archive API."""

from __future__ import annotations

import posixpath
import tarfile
import time

from sandplug import ProviderError

from ._engine import Engine, EngineError


def exists(engine: Engine, container: str, path: str) -> bool:
    try:
        engine.call("HEAD", f"/containers/{container}/archive", path=path)
    except EngineError as error:
        if error.status != 404:
            raise
        return False
    return True


def put_file(engine: Engine, container: str, path: str, data: bytes) -> None:
    folder, name = posixpath.split(path)
    entry = tarfile.TarInfo(name)
    # It belongs to root, so the mode has to let the sandbox's user in.
    entry.size, entry.mode = len(data), 0o644
    _put(engine, container, folder, entry, data)


def put_folder(engine: Engine, container: str, path: str, mode: int) -> None:
    """Make a folder of root's and its parents, or set its mode."""
    entry = tarfile.TarInfo(path.lstrip("/") or ".")
    entry.type, entry.mode = tarfile.DIRTYPE, mode
    _put(engine, container, "/", entry, b"")


def get_file(engine: Engine, container: str, path: str, limit: int) -> bytes:
    with engine.open("GET", f"/containers/{container}/archive", query={"path": path}) as response:
        try:
            with tarfile.open(fileobj=response, mode="r|") as archive:
                entry = archive.next()
                file = archive.extractfile(entry) if entry and entry.isreg() else None
                if not file:
                    raise ProviderError(f"{path} in the container is not a file.")
                return file.read(limit + 1)
        except tarfile.TarError as error:
            raise ProviderError(f"The archive of {path} was cut short.", retryable=True) from error


def _put(engine: Engine, container: str, folder: str, entry: tarfile.TarInfo, data: bytes) -> None:
    entry.mtime = int(time.time())
    # Podman's unpacker exits at the two blocks that end an archive. The padding that `tarfile.open`
    # adds after them would now and then fail the request with a broken pipe.
    ending = bytes(-len(data) % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)
    archive, path = entry.tobuf() + data + ending, f"/containers/{container}/archive"
    engine.call("PUT", path, archive, path=folder, copyUIDGID="false")
