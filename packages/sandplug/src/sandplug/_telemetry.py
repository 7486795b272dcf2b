"""Logs and traces operations. Neither ever gets a command, a file's content or a variable."""

from __future__ import annotations

import logging
from contextlib import AbstractContextManager, nullcontext

logger = logging.getLogger("sandplug")
logger.addHandler(logging.NullHandler())


def observe(
    operation: str, provider: str, sandbox_id: str | None
) -> AbstractContextManager[object]:
    logger.debug("%s on %s sandbox %s", operation, provider, sandbox_id)
    return nullcontext()
