"""Makes the layer of one step of a build, or finds it in the cache."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from ..._errors import ConfigError, UnsupportedError
from ..._lifecycle import marks
from ..._provider.abilities import Job
from .. import creating, workers
from ..keeper.plan import NATIVE, NO_RANGE, Refusal
from ..options import LocalOptions
from .store import Image, Store

_STEP_SECONDS = 3600
_SHOWN_BYTES = 4000


def cached(store: Store, image: Image, inputs: object, make: Callable[[Path], None]) -> Image:
    """The image with one more layer, which `make` writes into a draft unless it is cached.

    A step may give other files each time. So its layer gets a new name, and the steps above it
    are keyed by that name.
    """
    key = hashlib.sha256(ascii((list(image.layers), inputs)).encode()).hexdigest()
    step = store.root / "steps" / key
    with store.turn(key):
        if not step.exists():
            layer = f"built-{os.urandom(16).hex()}"
            with store.draft() as draft:
                make(draft)
                store.commit(draft, layer)
            step.unlink(missing_ok=True)
            step.symlink_to(f"../layers/{layer}")
    return dataclasses.replace(image, layers=[*image.layers, step.readlink().name])


def run(
    store: Store,
    image: Image,
    draft: Path,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    network: bool,
    stdin: bytes = b"",
) -> None:
    output = bytearray()

    def show(data: bytes) -> None:
        output[:] = (output + data)[-_SHOWN_BYTES:]
        announce(data.decode(errors="replace"))

    options = LocalOptions(network=network, ttl=_STEP_SECONDS + 60, workdir=image.workdir or "/")
    overlay = store.overlay(image.layers, draft)
    root = creating.Root(image, overlay[0], overlay=overlay)
    try:
        sandbox = creating.create(options, marks.new_launch({}, keep=False), NATIVE, root)
    except Refusal as refusal:
        raise UnsupportedError(f"{refusal}. `sandplug doctor` says what to fix") from None
    job = Job(
        command=tuple(argv),
        cwd=sandbox.workdir,
        env=env,
        stdin=stdin,
        timeout=_STEP_SECONDS,
        on_stdout=show,
        on_stderr=None,
    )
    try:
        code = sandbox.run_job(job)
    finally:
        sandbox.destroy()
    if code != 0:
        ending = "it took over an hour" if code is None else f"it exited with {code}"
        raise ConfigError(f"{ending}. Its output ends:\n{output.decode(errors='replace').strip()}")


def place(
    store: Store,
    image: Image,
    draft: Path,
    target: str,
    feed: Callable[[IO[bytes]], object] | None = None,
    *,
    owner: str | None = None,
    mode: int | None = None,
) -> None:
    """Unpack what `feed` writes at `target`, with the image's own links and accounts."""
    try:
        workers.run("place", store.overlay(image.layers, draft), target, owner, mode, feed=feed)
    except Refusal as refusal:
        raise (UnsupportedError if NO_RANGE in str(refusal) else ConfigError)(
            str(refusal)
        ) from None


def export(store: Store, image: Image, patterns: list[str], file: IO[bytes]) -> None:
    file.flush()
    with store.draft() as draft:
        try:
            workers.run("export", store.overlay(image.layers, draft), patterns, output=file)
        except Refusal as refusal:
            raise ConfigError(str(refusal)) from None


def announce(text: str) -> None:
    """A build can take minutes, so a person at a terminal sees it go on."""
    if sys.stderr and sys.stderr.isatty():
        sys.stderr.write("".join(each for each in text if each.isprintable() or each in "\n\r\t"))
        sys.stderr.flush()
