"""What `sandplug images` does."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from ..._errors import ConfigError, UnsupportedError
from ..keeper.plan import Refusal
from . import names

if TYPE_CHECKING:
    from .store import Store


class Cached(NamedTuple):
    name: str
    source: str | None
    size: int
    created: float


def listed() -> list[Cached]:
    with _store() as store:
        return sorted(
            Cached(image.name, image.source, store.size(image.layers), created)
            for image, created in store.images()
        )


def pull(name: str) -> str:
    """Ask the source again, and return the name of just what it gave."""
    with _store() as store:
        from .obtaining import obtain

        image = obtain(store, name, refresh=True)
    return image.source or image.name


def prune(forgotten: Sequence[str], *, everything: bool) -> int:
    """Forget these images, remove the layers that nothing needs, and return the bytes freed."""
    with _store(alone=True) as store:
        from .. import snapshots

        known = [image.name for image, _ in store.images()]
        chosen = [name if name in known else names.normalise(name) for name in forgotten]
        if unknown := set(chosen) - set(known):
            raise ConfigError(f"{min(unknown)} is not cached. `sandplug images` shows what is.")
        for name in known if everything else chosen:
            store.forget(name)
        return store.prune(snapshots.needed_layers())


@contextmanager
def _store(*, alone: bool = False) -> Iterator[Store]:
    if sys.platform != "linux":
        raise UnsupportedError(f"Images on local need Linux; this is {sys.platform}.")
    from .store import Store

    try:
        store = Store()
    except Refusal as refusal:
        raise UnsupportedError(f"local cannot run images: {refusal}.") from None
    with store.locked(alone=alone):
        yield store
