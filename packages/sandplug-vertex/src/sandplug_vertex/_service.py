"""The SDK's client, with what it lacks: deadlines, whole listings and our errors."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
import ssl
import threading
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sandplug import AuthError, ConfigError, ProviderError, QuotaExceededError, SandboxError
from sandplug.provider import PerProcess, error_for_status, translating

from . import _names
from ._account import Account, find_account
from ._options import VertexOptions

T = TypeVar("T")

_REQUEST_SECONDS = 60
_UNKNOWN_OPERATION_SECONDS = 30
# Threads that enter the SDK's import cycles together can deadlock.
_importing = PerProcess(threading.Lock)


class Missing(ProviderError):
    """The service knows no such resource."""


class Throttled(ProviderError):
    """The request came too soon after others, and had no effect."""


class _Sdk:
    """The client and its modules, which it would build anew at each access."""

    def __init__(self, account: Account) -> None:
        with _importing.get():
            try:
                import agentplatform  # type: ignore[import-untyped]

                self.client = agentplatform.Client(
                    project=account.project,
                    location=account.location,
                    credentials=account.credentials,
                    http_options={
                        "base_url": account.emulator_url,
                        "timeout": _REQUEST_SECONDS * 1000,
                        "retry_options": {"attempts": 1},
                        **_transport_options(),
                    },
                )
                self.engines, self.sandboxes = self.client.runtimes, self.client.sandboxes
                self.templates, self.snapshots = self.sandboxes.templates, self.sandboxes.snapshots
            except ImportError as error:
                raise ConfigError(
                    f"Google's SDK failed to load ({error}). Reinstall google-cloud-aiplatform."
                ) from error


class Service:
    """One project and region. Its first use takes seconds, to import the SDK."""

    def __init__(self, options: VertexOptions, name: _names.Name | None = None) -> None:
        self.options = options
        with _importing.get():
            self.account = find_account(options, name)
        self._sdk = PerProcess(functools.partial(_Sdk, self.account))

    @property
    def client(self) -> Any:
        return self._sdk.get().client

    @property
    def engines(self) -> Any:
        return self._sdk.get().engines

    @property
    def sandboxes(self) -> Any:
        return self._sdk.get().sandboxes

    @property
    def templates(self) -> Any:
        return self._sdk.get().templates

    @property
    def snapshots(self) -> Any:
        return self._sdk.get().snapshots

    def call(self, method: Callable[..., T], **arguments: Any) -> T:
        with translating(self.translate):
            return method(**arguments)

    def find(self, module: Any, name: str) -> Any:
        """A resource, or `None` if there is none."""
        with contextlib.suppress(Missing):
            return self.call(module.get, name=name)
        return None

    def delete(self, module: Any, name: str, **arguments: Any) -> Any:
        """Start a deletion. `None` if there is nothing to delete."""
        with contextlib.suppress(Missing):
            operation = self.call(module.delete, name=name, **arguments)
            _check(operation, f"delete {name}")
            return operation
        return None

    def remove(self, module: Any, name: str, **arguments: Any) -> None:
        """Delete a template, snapshot or engine, and wait until it is gone."""
        operation = self.delete(module, name, **arguments)
        if operation and not operation.done:
            self.until(lambda: self.is_deleted(name, operation), f"delete {name}")

    def every(self, start: Callable[..., Any], **arguments: Any) -> list[Any]:
        """All pages of a listing, oldest first. The SDK's iterator fails on an empty page."""
        pager = self.call(start, config={"page_size": 100}, **arguments)
        found = list(pager.page)
        while pager.config.get("page_token"):
            found += self.call(pager.next_page)
        return sorted(found, key=lambda each: (seconds(each.create_time) or math.inf, each.name))

    def children(self, module: Any, engine: str) -> list[Any]:
        with contextlib.suppress(Missing):  # The engine has just been deleted.
            return self.every(module.list, name=engine)
        return []

    def finish(
        self,
        operation: Any,
        get: Callable[..., Any],
        task: str,
        sooner: Callable[[], Any] = lambda: None,
    ) -> Any:
        """Wait for an operation and give its result. The SDK would wait for ever.

        `sooner` may find the result while the operation is still pending.
        """
        _check(operation, task)
        name, began = operation.name, time.monotonic()

        def finished() -> Any:
            try:
                latest = self.call(get, operation_name=name)
            except Missing:
                if time.monotonic() - began > _UNKNOWN_OPERATION_SECONDS:
                    raise
                return None
            if latest.done:
                return latest
            found = sooner()
            return found and types.SimpleNamespace(done=True, error=None, name=name, response=found)

        operation = operation if operation.done else self.until(finished, task)
        _check(operation, task)
        return getattr(operation, "response", None)

    def is_deleted(self, name: str, operation: Any) -> bool:
        """Ask about any deletion. Its record may go with its resource."""
        with contextlib.suppress(Missing):
            latest = self.call(self.sandboxes._get_sandbox_operation, operation_name=operation.name)
            _check(latest, f"delete {name}")
            return bool(latest.done)
        return True

    def until(self, attempt: Callable[[], T | None], task: str) -> T:
        """Poll for a result, through passing failures, for at most `start_timeout`."""
        failure = None
        for _ in ticks(self.options.start_timeout):
            try:
                if result := attempt():
                    return result
                failure = None
            except ProviderError as error:
                if not error.retryable:
                    raise
                failure = error
        raise ProviderError(
            f"Vertex AI did not {task} within {self.options.start_timeout:g} s. "
            + str(failure or "Raise start_timeout to wait longer.")
        ) from failure

    def close(self) -> None:
        if sdk := self._sdk.take():
            sdk.client._api_client.close()  # The client has no method of its own for this.

    def translate(self, error: Exception) -> SandboxError | None:
        from google.auth import exceptions
        from google.genai.errors import APIError

        if isinstance(error, APIError):
            message = f"Vertex AI answered {error.code} {error.status}: {error.message!s:.500}"
            if error.code == 404:
                return Missing(message)
            if error.code == 429:
                # Google calls a limit on the rate a quota too, and names its unit of time.
                is_full = "quota" in message.lower() and not re.search(r"per.(min|sec)", message)
                return (
                    QuotaExceededError(message) if is_full else Throttled(message, retryable=True)
                )
            return error_for_status(error.code, message, credentials=self.account.origin)
        if isinstance(error, exceptions.GoogleAuthError) and not (
            error.retryable or isinstance(error, exceptions.TransportError)
        ):
            return AuthError(f"Google refused the credentials. Check {self.account.origin}.")
        # Google uses any of three HTTP libraries, whose errors have no base in common.
        library = type(error).__module__.partition(".")[0]
        if library in ("httpx", "httpx2", "requests") or isinstance(
            error, exceptions.GoogleAuthError | json.JSONDecodeError
        ):
            return ProviderError(f"No answer from Google: {error!r}", retryable=True)
        return None


def ticks(length: float) -> Iterator[None]:
    """Yield at once, and then after ever longer pauses until the time is up."""
    deadline, pause = time.monotonic() + length, 0.03
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, 2)
        yield


def within(length: float) -> dict[str, Any]:
    """The config for a call with a time limit of its own."""
    return {"http_options": {"timeout": math.ceil(length * 1000)}}


def duration(length: float) -> str:
    return f"{math.ceil(length)}s"


def seconds(moment: Any) -> float | None:
    return moment.timestamp() if moment else None


def state_of(resource: Any) -> str:
    """Such as `running`. Sandboxes have a prefix that templates lack."""
    return str(getattr(resource.state, "value", "unspecified")).removeprefix("STATE_").lower()


@functools.cache
def tls_context() -> ssl.SSLContext:
    """The SDK would load the certificates three times for each client, at 50 ms a time."""
    import httpx

    return httpx.create_ssl_context()


def _transport_options() -> dict[str, Any]:
    import httpx
    from google.auth.transport import mtls

    # No limit on connections: a kill must never queue behind the commands that it should end.
    blocking = {"limits": httpx.Limits(max_keepalive_connections=20)}
    if mtls.should_use_client_cert():  # type: ignore[no-untyped-call]
        return {"client_args": blocking}
    context = tls_context()
    return {"client_args": {**blocking, "verify": context}, "async_client_args": {"ssl": context}}


def _check(operation: Any, task: str) -> None:
    if not (operation.name or operation.done or operation.error):  # Such as a proxy's empty reply.
        raise ProviderError(f"No answer from Google when asked to {task}.", retryable=True)
    if operation.error:
        raise ProviderError(
            f"Vertex AI failed to {task}: {operation.error.get('message') or operation.error}"
        )
