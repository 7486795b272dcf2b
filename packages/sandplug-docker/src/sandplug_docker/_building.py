"""Builds `dockerfile=` with the engine's own builder."""

from __future__ import annotations

import logging
import re
import tempfile
from typing import Any

from sandplug import ConfigError, ProviderError
from sandplug.provider import BuildContext

from . import _images, _logins
from ._engine import Engine, EngineError, describe

logger = logging.getLogger("sandplug.docker")

_BUILDS = "localhost/sandplug-build"
_SILENT_SECONDS = 3600
_SHOWN_CHARACTERS = 2000
# Anything that may be an image with a registry's host. A wrong guess only finds no login.
_IN_A_REGISTRY = re.compile(r"(?<![\w/.:-])[\w-]+(?:[.:][\w-]+)+/[\w.-]")


def build(engine: Engine, dockerfile: str) -> dict[str, Any]:
    """The image's description. It is named after its sources, and built only if it is missing."""
    context = BuildContext(dockerfile)
    name = f"{_BUILDS}:{context.digest()[:32]}"
    if not (image := describe(engine, f"/images/{name}")):
        logger.info("Building %s", context.path)
        _run_builder(engine, context, name)
    if not (image := image or describe(engine, f"/images/{name}")):
        raise ProviderError(f"The build of {context.path} ended without an image.", retryable=True)
    return image


def _run_builder(engine: Engine, context: BuildContext, name: str) -> None:
    query = {"t": name, "dockerfile": context.path.name, "rm": 1, "forcerm": 1, "layers": 1}
    logins = _logins.for_build(["hub", *_IN_A_REGISTRY.findall(context.text)])
    output = ""
    with tempfile.TemporaryFile() as archive:
        context.write_tar(archive)
        try:
            with engine.open(
                "POST",
                "/build",
                query=query,
                headers=logins,
                archive=archive,
                timeout=_SILENT_SECONDS,
            ) as progress:
                for text in _images.said_in(progress):
                    logger.debug("%s", text.rstrip())
                    output = (output + text)[-_SHOWN_CHARACTERS:]
        except EngineError as error:
            if error.retryable:
                raise
            message = f"Cannot build {context.path}: {str(error).strip()}\n{output}"
            raise ConfigError(message.strip()) from error
