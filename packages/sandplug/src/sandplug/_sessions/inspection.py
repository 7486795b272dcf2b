"""Tells an operator whether a session's sandbox is leased."""

from __future__ import annotations

import contextlib
from typing import Any

from .._concurrency.drivers import BLOCKING, drive
from .._errors import SandboxError
from .._lifecycle import marks, ownership
from .._provider.abilities import SupportsPreparation
from .._provider.base import Provider
from .._results import SandboxInfo
from .._wire.runtime import Runtime
from .._wire.state import SandboxState
from . import leases, locks


def is_leased(template: Provider[Any], info: SandboxInfo) -> bool | None:
    """`None` if it is no session's, or if asking would wake it or put off its expiry."""
    if not (digest := marks.session_of(info.mark)):
        return None
    if locks.is_held(f"{template.name}-{digest}"):
        return True
    if info.state != "running" or template.capabilities.expiry == "idle":
        return None
    with (
        contextlib.suppress(SandboxError, OSError),
        contextlib.closing(ownership.attach(ownership.sibling(template), info.id)) as held,
    ):
        connection = held.connection
        if connection.paused:
            return None
        state = SandboxState(connection, held.provider.capabilities, timeout=10)
        if leases.is_on_this_machine(state):
            return False
        if isinstance(connection, SupportsPreparation):
            state.capabilities = connection.prepare()
        if leases.has_record(state):
            return drive(leases.standing(Runtime(state, BLOCKING))) == "held"
    return None
