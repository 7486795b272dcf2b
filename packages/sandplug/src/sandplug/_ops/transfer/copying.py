"""`upload` and `download`."""

from __future__ import annotations

import contextlib
import errno
import functools
import logging
import os
import stat
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

from ..._wire.frames import malformed
from ..._wire.runtime import Runtime
from ..._wire.scripts import to_text
from .. import arguments
from ..arguments import StrPath
from ..files import ranges, writing
from ..search.globs import Exclusions
from . import packing
from .unpacking import Unpacker, replacing

Progress = Callable[[int, int], object]
logger = logging.getLogger("sandplug.transfer")
_ADVICE = "Raise max_bytes to download it."


class _Meter:
    def __init__(self, progress: Progress | None, total: int = 0) -> None:
        self.done, self.total, self._progress = 0, total, progress

    def advance(self, count: int) -> None:
        self.done += count
        if self._progress:
            self._progress(self.done, max(self.done, self.total))


async def upload(
    runtime: Runtime,
    local: StrPath,
    remote: StrPath,
    *,
    progress: Progress | None = None,
    gitignore: bool = False,
    exclude: str | Iterable[str] = (),
) -> None:
    excluded = Exclusions(exclude)
    source, target = arguments.text(os.fspath(local), "local path"), arguments.path(remote)
    status = os.stat(source)
    skipped: list[str] = []
    if stat.S_ISDIR(status.st_mode):
        scan = functools.partial(packing.scan, source, skipped, excluded, gitignore=gitignore)
        entries = await runtime.driver.call(scan)
        meter = _Meter(progress, sum(entry.size for entry in entries))
        await _upload_tree(runtime, entries, target, status.st_mode & 0o777, meter)
    elif stat.S_ISREG(status.st_mode):
        meter = _Meter(progress, status.st_size)
        data = packing.contents(packing.Entry(os.path.realpath(source), "", status), meter.advance)
        await writing.replace(runtime, target, data, mode=status.st_mode & 0o777)
    else:
        raise OSError(errno.EINVAL, "Not a file or folder", source)
    if not meter.done:
        meter.advance(0)
    await _finish(runtime, meter, skipped)


async def _upload_tree(
    runtime: Runtime, entries: list[packing.Entry], target: str, mode: int, meter: _Meter
) -> None:
    for step, payload in (
        ("unpack", packing.archive(entries, meter.advance)),
        ("seal", packing.sealed_folders(entries)),
    ):
        if payload:
            answer = await runtime.change("archive.sh", step, target, f"{mode:o}", payload=payload)
            answer.check(target)


async def download(
    runtime: Runtime,
    remote: StrPath,
    local: StrPath,
    *,
    progress: Progress | None = None,
    max_bytes: int = 16 * 2**30,
    exclude: str | Iterable[str] = (),
) -> None:
    excluded = Exclusions(exclude).word
    source, target = arguments.path(remote), Path(arguments.text(os.fspath(local), "local path"))
    limit = arguments.count(max_bytes, "max_bytes", least=0)
    meter = _Meter(progress)
    skipped: list[str] = []
    peek = max(runtime.state.budget - 100, 1)
    answer = await runtime.look("archive.sh", "survey", source, peek, excluded)
    match answer.check(source):
        case [b"link"]:
            skipped.append(f"{source} (a link, and links are not followed)")
        case [b"file"]:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as file:
                stamp = await _fetch(runtime, source, file.write, meter, limit)
            target.chmod(stamp.mode)
        case [b"tree", start, changed]:
            if len(start) < peek and "tar failed" in answer.complaint:
                raise answer.error(source)
            packed = (start, changed) if len(start) < peek else None
            await _download_tree(runtime, source, excluded, packed, target, meter, limit, skipped)
        case _:
            raise malformed("a file's kind")
    await _finish(runtime, meter, skipped)


async def _download_tree(
    runtime: Runtime,
    source: str,
    excluded: bytes,
    packed: tuple[bytes, bytes] | None,
    target: Path,
    meter: _Meter,
    limit: int,
    skipped: list[str],
) -> None:
    """`packed` is the archive and the files that changed, if the first look brought it whole."""

    def skip(what: str) -> None:
        skipped.append(what if len(skipped) < 20 else "")

    if target.exists() and not target.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(target))
    unpacker = Unpacker(target, limit, skip, several=bool(excluded))
    ledger = runtime.state.ledger
    serial = ledger.open()
    try:
        if packed:
            archive, changed = packed
            unpacker.distrust(to_text(changed).split("//\n")[:-1])
            await runtime.driver.call(functools.partial(unpacker.feed, archive))
            meter.advance(len(archive))
        else:
            answer = await runtime.change("archive.sh", "pack", source, serial, excluded)
            if len(answer.check(source)) != 2:
                raise malformed("an archive's path")
            spool, changed = answer.fields
            unpacker.distrust(to_text(changed).split("//\n")[:-1])
            await _fetch(runtime, to_text(spool), unpacker.feed, meter, limit + 2**30)
        for name in unpacker.withheld:
            # One that has gone since is left out, as if it had gone a moment earlier.
            with contextlib.suppress(FileNotFoundError), unpacker.refill(name) as write:
                await _fetch(runtime, f"{source}/{name}", write, _Meter(None), limit)
        await runtime.driver.call(unpacker.finish)
    finally:
        ledger.settle(serial, claimed=False)
        if not packed:
            ledger.discard(serial, large=True)
        unpacker.close()


async def _fetch(
    runtime: Runtime, path: str, write: Callable[[bytes], object], meter: _Meter, limit: int
) -> ranges.Stamp:
    async def consume(data: bytes, size: int) -> None:
        await runtime.driver.finish(functools.partial(write, data))
        meter.total = size
        meter.advance(len(data))

    return await ranges.fetch(runtime, path, consume, limit=limit, advice=_ADVICE)


async def _finish(runtime: Runtime, meter: _Meter, skipped: list[str]) -> None:
    if meter.done > 2**20:
        await runtime.tidy()
    if skipped:
        message = f"Skipped {len(skipped)}: {'; '.join(filter(None, skipped[:20]))}"
        logger.warning("%s", message)
        warnings.warn(message, stacklevel=5)
