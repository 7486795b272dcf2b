"""Brings an image into the cache."""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import hashlib
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import IO

import click

from ..._errors import ConfigError, ProviderError, SandboxError, UnsupportedError
from ..._provider.waiting import retrying
from .. import workers
from ..keeper.plan import Refusal
from . import manifests, names, on_disk
from .manifests import Descriptor, Settings, Source
from .store import Image, Store

MOST_LAYER_BYTES = 32 * 2**30
_AT_ONCE = 4


def pull(store: Store, name: str) -> Image:
    """`name` is normalised, and the store is locked. Layers that it has are not fetched."""
    try:
        with contextlib.closing(_open(name)) as source:
            digest, config, blobs = retrying(lambda: manifests.resolve(source))
            layers = [each.replace(":", "-") for each in config.rootfs.diff_ids or ()]
            store.lowers(layers)  # Too many are refused before any is fetched.
            missing = {
                layer: blob
                for layer, blob in zip(layers, blobs, strict=True)
                if not store.has([layer])
            }
            _fetch_all(store, source, missing, name)
    except SandboxError as error:
        # No longer retryable: each request has had its tries.
        raise type(error)(f"Cannot pull {name}: {str(error).rstrip('.')}.") from error
    settings = config.config or Settings()
    is_on_disk = name.startswith(names.ON_DISK)
    image = Image(
        name=name,
        source=name if is_on_disk else str(dataclasses.replace(names.parse(name), version=digest)),
        layers=layers,
        env=dict(each.split("=", 1) for each in settings.Env or () if _is_variable(each)),
        workdir=settings.WorkingDir or "",
        user=settings.User or "",
        shell=settings.Shell or (),
        has_triggers=bool(settings.OnBuild),
    )
    store.save(image)
    return image


def _is_variable(entry: str) -> bool:
    return "=" in entry[1:] and not entry.startswith("=") and "\0" not in entry


def _open(name: str) -> Source:
    if name.startswith(names.ON_DISK):
        return on_disk.open_source(name)
    from .registry import Registry

    return Registry(names.parse(name))


def _fetch_all(store: Store, source: Source, missing: dict[str, Descriptor], name: str) -> None:
    if any(blob.size > MOST_LAYER_BYTES for blob in missing.values()):
        raise ConfigError(f"it has a layer of more than {MOST_LAYER_BYTES / 2**30:g} GiB")
    if not missing:
        return
    stopped, drawing = threading.Event(), threading.Lock()
    bar = click.progressbar(
        length=sum(blob.size for blob in missing.values()),
        label=f"Pulling {name}",
        file=sys.stderr,
        hidden=not (sys.stderr and sys.stderr.isatty()),
    )

    def advance(size: int) -> None:
        if stopped.is_set():
            raise CancelledError
        with drawing:
            bar.update(size)

    with bar, ThreadPoolExecutor(_AT_ONCE) as threads:
        try:
            jobs = [
                threads.submit(_fetch, store, source, *each, advance) for each in missing.items()
            ]
            for job in as_completed(jobs):
                job.result()
        finally:
            stopped.set()


def _fetch(
    store: Store, source: Source, layer: str, blob: Descriptor, advance: Callable[[int], None]
) -> None:
    advance(0)
    with store.turn(layer):
        if store.has([layer]):
            advance(blob.size)
            return
        with store.draft() as draft:
            retrying(lambda: _download(source, blob, draft / "blob", advance))
            try:
                _unpack(draft, layer, advance)
            except Refusal as refusal:
                raise ProviderError(f"the layer {blob.digest} is unusable: {refusal}") from None
            store.commit(draft, layer)


def _download(source: Source, blob: Descriptor, path: Path, advance: Callable[[int], None]) -> None:
    algorithm, _, expected = blob.digest.partition(":")
    total, size = hashlib.new(algorithm), 0
    with path.open("wb") as file, contextlib.closing(source.blob(blob.digest)) as chunks:
        try:
            for chunk in chunks:
                size += file.write(chunk)
                total.update(chunk)
                advance(len(chunk))
                if size > blob.size:
                    break
        except ProviderError:
            advance(-size)
            raise
    if size != blob.size or total.hexdigest() != expected:
        raise ProviderError(f"the layer {blob.digest} does not match its digest")


def _unpack(draft: Path, layer: str, advance: Callable[[int], None]) -> None:
    """A layer is named after the digest of its archive, so other images can rely on the name."""
    algorithm, _, expected = layer.partition("-")
    total = hashlib.new(algorithm)

    def feed(worker: IO[bytes]) -> None:
        size = 0
        with _decompressed(draft / "blob") as archive:
            while chunk := archive.read(2**18):
                advance(0)
                total.update(chunk)
                size += worker.write(chunk)
                if size > MOST_LAYER_BYTES:
                    raise Refusal(f"it unpacks to more than {MOST_LAYER_BYTES / 2**30:g} GiB")
        worker.write(bytes(-size % 512))  # umoci leaves the last file unpadded.

    workers.run("unpack", f"{draft}/layer/fs", MOST_LAYER_BYTES, feed=feed)
    if total.hexdigest() != expected:
        raise Refusal("its content does not match the digest in the image's configuration")


@contextlib.contextmanager
def _decompressed(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """By its first bytes, since `docker save` gives no media types."""
    with path.open("rb") as file:
        start = file.peek(4)[:4]
        if start.startswith(b"\x1f\x8b"):
            try:
                yield gzip.GzipFile(fileobj=file)
            except (gzip.BadGzipFile, zlib.error, EOFError) as error:
                raise Refusal(str(error)) from error
        elif start == b"\x28\xb5\x2f\xfd" or start[1:] == b"\x2a\x4d\x18":
            try:
                import zstandard
            except ImportError:
                raise UnsupportedError(
                    "it has zstd layers. Install sandplug's extra `images`"
                ) from None
            try:
                yield zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            except zstandard.ZstdError as error:
                raise Refusal(str(error)) from error
        else:
            yield file
