"""Finds an image in the cache, or else fetches it. The store must be locked."""

from __future__ import annotations

from ..._errors import ConfigError
from . import names
from .store import Image, Store


def obtain(store: Store, name: str, *, refresh: bool = False) -> Image:
    """A folder or an archive is always read again, since it is at hand and may have changed."""
    name = names.normalise(name)
    if not refresh and not name.startswith(names.ON_DISK) and (image := store.find(name)):
        return image
    from .pulling import pull  # It takes long to import.

    return pull(store, name)


def recover(store: Store, image: Image) -> Image:
    """For a snapshot's image, whose layers the user may have deleted with the cache."""
    if not store.has(image.layers) and image.source:
        obtain(store, image.source, refresh=True)
    if not store.has(image.layers):
        raise ConfigError(
            f"The snapshot needs the layers of {image.name}, which are no longer in {store.root}."
        )
    return image
