"""The image that a sandbox starts from.

Pulled and built images are anonymous. Daytona reuses those by their content, and deletes one when
no sandbox has started from it for a week.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandplug import ConfigError
from sandplug.provider import BuildContext

from ._options import DaytonaOptions

if TYPE_CHECKING:
    from daytona import DaytonaV2Client, v2

_BUILD_SECONDS = 1800


def find_image(api: DaytonaV2Client, options: DaytonaOptions) -> str | None:
    """Its id, or `None` for the platform's default."""
    from daytona.v2 import NotFoundError

    if options.dockerfile:
        return _build(api, BuildContext(options.dockerfile), options.region)
    name = options.image
    if not name or name.startswith("img_"):
        return name or options.snapshot
    if ":" not in name and "/" not in name:
        with contextlib.suppress(NotFoundError):
            return api.images.get(name).id
    return _add(functools.partial(api.images.pull, name, timeout=_BUILD_SECONDS), options.region)


def _build(api: DaytonaV2Client, context: BuildContext, region: str | None) -> str:
    # The SDK's archive leaves out times, so a fresh checkout is not uploaded again.
    submit = functools.partial(
        api.images.build_from_context, context.folder, dockerfile=context.path.name
    )
    image = api.images.get(_add(submit, region), wait="ready", timeout=_BUILD_SECONDS)
    if image.status != "ready":
        raise ConfigError(f"Daytona could not build {context.path}: {image.error}")
    return image.id


def _add(submit: Callable[..., v2.Image], region: str | None) -> str:
    """A sandbox may name a group of regions, but an image may not, and the SDK lists neither."""
    from daytona.v2 import BadRequestError

    if region:
        with contextlib.suppress(BadRequestError):
            return submit(region=region).id
    return submit().id
