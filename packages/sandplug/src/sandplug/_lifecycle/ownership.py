"""Makes sure that whatever is created is destroyed. Everything here blocks."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from .._errors import AuthError, ConfigError, QuotaExceededError, SandboxGoneError, UnsupportedError
from .._provider.base import MARK_LABEL, Launch, Provider
from .._provider.connection import Connection
from .._provider.waiting import PAUSES, is_transient, retrying, unreachable
from .._telemetry import Subject, about, observe

logger = logging.getLogger("sandplug")

_ATTEMPTS = 3
_owned: set[Ownership] = set()


class Ownership:
    """A connection and its provider. If `owned`, closing destroys the sandbox."""

    def __init__(self, provider: Provider[Any], connection: Connection, *, owned: bool) -> None:
        self.provider = provider
        self.connection = connection
        self.subject = Subject(provider.name, connection.id, provider.options.labels)
        self.doubtful: Launch | None = None  # It may have made a twin that is not listed yet.
        self.afterwards: Callable[[], None] | None = None  # Frees what the sandbox needed.
        self._owner = os.getpid() if owned else None
        # Its SDK may read an endpoint and a key from these, and they may be gone by then.
        self._environment_for_exit = {} if provider.works_at_exit else dict(os.environ)
        self._lock = threading.RLock()
        self._closed = self._destroyed = False
        if owned:
            _owned.add(self)

    @property
    def owned(self) -> bool:
        """A forked child does not own what its parent made."""
        return self._owner == os.getpid()

    @property
    def _stranded(self) -> bool:
        """The interpreter is shutting down, and has taken the provider's SDK with it."""
        return not (self.provider.works_at_exit or threading.main_thread().is_alive())

    def disown(self) -> None:
        self._owner = None
        _owned.discard(self)

    def close(self) -> None:
        if self.owned:
            self.destroy()
        else:
            self._disconnect()

    def destroy(self) -> None:
        """After a failure nothing is given up, so it can be called again."""
        with self._lock:
            if self._destroyed:
                return
            with observe("destroy", self.subject):
                if self._stranded:
                    from .exit_cleanup import destroy_from_child

                    destroy_from_child(self.provider, self.connection, self._environment_for_exit)
                elif self._closed:
                    destroy_by_id(sibling(self.provider), self.connection.id, self.subject)
                else:
                    with contextlib.suppress(SandboxGoneError):
                        retrying(self.connection.destroy)
                logger.info("Destroyed %s sandbox %s", self.provider.name, self.connection.id)
            self._destroyed = True
            self.disown()
            self._disconnect()
            if self.afterwards:
                self.afterwards()

    def _disconnect(self) -> None:
        with self._lock:
            was_closed, self._closed = self._closed, True
            if was_closed or self._stranded:
                return
            with contextlib.closing(self.provider), contextlib.closing(self.connection):
                if self.doubtful:
                    _destroy_strays(self.provider, self.doubtful, spare=self.connection.id)


def sibling(provider: Provider[Any]) -> Provider[Any]:
    """Another with the same options: each `Ownership` closes its own."""
    return type(provider)(provider.options)


def create(provider: Provider[Any], launch: Launch, parent_id: str | None = None) -> Ownership:
    """Create exactly one sandbox, or none, even if a reply is lost. It may copy a parent."""
    try:
        connection, doubtful = _create_once(provider, launch, parent_id)
    except BaseException as error:
        provider.close()
        if isinstance(error, ConnectionError | TimeoutError):
            raise unreachable(error) from error
        raise
    logger.info("Created %s sandbox %s", provider.name, connection.id)
    ownership = Ownership(provider, connection, owned=True)
    if doubtful:
        _destroy_strays(provider, launch, spare=connection.id)
        ownership.doubtful = launch
    return ownership


def attach(provider: Provider[Any], sandbox_id: str) -> Ownership:
    try:
        if not provider.capabilities.attach:
            raise UnsupportedError(f"The {provider.name} provider cannot attach to a sandbox.")
        return Ownership(provider, retrying(lambda: provider.attach(sandbox_id)), owned=False)
    except BaseException:
        provider.close()
        raise


def destroy_by_id(provider: Provider[Any], sandbox_id: str, subject: Subject | None = None) -> bool:
    """Destroy a sandbox without waking it, and close the provider. False if it was gone."""
    try:
        ownership = attach(provider, sandbox_id)
    except SandboxGoneError:
        return False
    ownership.subject = subject or ownership.subject
    with contextlib.closing(ownership):
        ownership.destroy()
    return True


def _create_once(
    provider: Provider[Any], launch: Launch, parent_id: str | None
) -> tuple[Connection, bool]:
    """The connection, and whether a failed attempt may have made another sandbox."""
    for attempt in range(_ATTEMPTS):
        try:
            made = provider.fork(parent_id, launch) if parent_id else provider.create(launch)
            return made, attempt > 0
        except Exception as error:
            refused = isinstance(
                error, AuthError | ConfigError | QuotaExceededError | UnsupportedError
            )
            if (refused and not attempt) or not provider.capabilities.attach:
                raise
            again = is_transient(error) and attempt < _ATTEMPTS - 1
            try:
                # After a refusal too, as what it left behind must be listed before it can go.
                if (found := _await_listing(provider, launch)) and is_transient(error):
                    return _attach_to_new(provider, found[0]), attempt > 0
            except Exception as second:
                logger.debug("Could not recover from a failed create: %s", type(second).__name__)
                again = False  # Another attempt might make a second sandbox.
            if not again:
                _destroy_strays(provider, launch, spare=None)
                raise
    raise AssertionError("unreachable")


def _attach_to_new(provider: Provider[Any], sandbox_id: str) -> Connection:
    """Some services list a sandbox a moment before they know it by its id."""
    for pause in PAUSES:
        with contextlib.suppress(SandboxGoneError):
            return retrying(lambda: provider.attach(sandbox_id))
        time.sleep(pause)
    return retrying(lambda: provider.attach(sandbox_id))


def _marked(provider: Provider[Any], launch: Launch) -> list[str]:
    listed = retrying(lambda: list(provider.list({MARK_LABEL: launch.mark})))
    return [info.id for info in listed if info.mark == launch.mark]


def _await_listing(provider: Provider[Any], launch: Launch) -> list[str]:
    """Listings lag behind creation."""
    for pause in PAUSES[:3]:
        time.sleep(pause)
        if found := _marked(provider, launch):
            return found
    return []


def _destroy_strays(provider: Provider[Any], launch: Launch, spare: str | None) -> None:
    try:
        for sandbox_id in _marked(provider, launch):
            if sandbox_id != spare:
                destroy_by_id(sibling(provider), sandbox_id)
    except Exception as error:
        logger.warning(
            "A failed create may have left a %s sandbox marked %s, which its ttl will end: %s",
            *(provider.name, launch.mark, error),
        )


@atexit.register
def _close_forgotten() -> None:
    for ownership in list(_owned):
        try:
            if ownership.owned:
                ownership.destroy()
        except Exception as error:
            with about(ownership.subject):
                logger.warning("Sandbox %s is left to its ttl: %s", ownership.connection.id, error)
