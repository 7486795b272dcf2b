"""Named folders among the user's data, which outlive the sandboxes that mount them."""

from __future__ import annotations

import os

from .._errors import ProviderError
from . import state
from .keeper.plan import Mount


def mount(name: str, target: str) -> Mount:
    root = state.data_folder("volumes")
    try:
        root.mkdir(0o700, parents=True, exist_ok=True)
        if not (root / name).is_dir():
            (root / name).mkdir(exist_ok=True)
            (root / name).chmod(0o777)  # For any of a sandbox's users. Its parent is private.
    except OSError as error:
        raise ProviderError(f"Cannot make the volume {root / name}: {error.strerror}.") from error
    return "volume-rw", os.path.realpath(root / name), target
