"""One Session, as the control plane knows it. Everything here blocks."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from sandplug import ProviderError, SandboxGoneError
from sandplug.provider import wait_until

from ._control import ControlPlane, ServiceError
from ._http import Json, as_text
from ._options import MAX_TTL, MIN_TTL, AgentKitOptions, check_ttl

_FAILED = frozenset({"failed", "error"})
_ENDED = _FAILED | {"terminating", "terminated", "deleting", "deleted", "expired"}
_PAUSED = frozenset({"paused", "suspended"})
_PAUSING = frozenset({"pausing", "suspending"})
_READY = frozenset({"ready", "running"})
_UNKNOWN_SECONDS = 15.0  # A new Session may be "not found" for a moment.
_SLACK_SECONDS = 5.0


def timestamp(value: object) -> float | None:
    try:
        moment = datetime.fromisoformat(as_text(value))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class NotRunningError(ProviderError):
    """The Session exists, but waiting will not make it answer."""


@dataclass(frozen=True)
class Record:
    """A Session in a reply. A status that we do not know counts as still starting."""

    id: str
    name: str
    status: str
    created: float | None
    expires: float | None
    public_url: str = field(repr=False)
    internal_url: str = field(repr=False)

    @classmethod
    def parse(cls, reply: Json) -> Self:
        return cls(
            id=as_text(reply.get("SessionId")),
            name=as_text(reply.get("UserSessionId")),
            status=as_text(reply.get("Status")).lower(),
            created=timestamp(reply.get("CreatedAt")),
            expires=timestamp(reply.get("ExpireAt")),
            public_url=as_text(reply.get("Endpoint")),
            internal_url=as_text(reply.get("InternalEndpoint")),
        )

    @property
    def ended(self) -> bool:
        return self.status in _ENDED

    @property
    def paused(self) -> bool:
        return self.status in _PAUSED | _PAUSING

    def why_ended(self, now: float) -> str | None:
        if self.status in _FAILED:
            return "failed"
        if self.status == "expired" or (self.expires or math.inf) <= now:
            return "expired"
        return "removed" if self.expires else None


class Session:
    def __init__(
        self, control: ControlPlane, options: AgentKitOptions, session_id: str, *, is_new: bool
    ) -> None:
        self.id = session_id
        self._control = control
        self._options = options
        self._starting_since = time.monotonic() if is_new else None

    def describe(self) -> Record:
        """Raises `SandboxGoneError` unless it is alive."""
        try:
            record = Record.parse(self._call("GetSession"))
        except SandboxGoneError:
            if not self._may_be_unknown():
                raise
            record = Record.parse({"SessionId": self.id})
        if self._starting_since is not None and record.status in _FAILED:
            raise NotRunningError(
                f"AgentKit Session {self.id} failed to start. See its logs in the console."
            )
        if record.ended:
            raise SandboxGoneError(
                f"AgentKit Session {self.id} has ended: it is {record.status}.",
                reason=record.why_ended(self._control.now()),
            )
        if record.status in _READY:
            self._starting_since = None
        return record

    def has_answered(self) -> None:
        self._starting_since = None

    def url_in(self, record: Record) -> str | None:
        if self._options.prefer_internal_endpoint:
            return record.internal_url or record.public_url or None
        return record.public_url or record.internal_url or None

    def locate(self) -> str | None:
        """Its secret URL, or `None` while it starts."""
        record = self.describe()
        if record.paused:
            raise NotRunningError(f"AgentKit Session {self.id} is paused. Call resume() first.")
        return self.url_in(record) if record.status in _READY else None

    def seconds_left(self) -> float:
        """0 if the service does not say."""
        expires = self.describe().expires
        return max(expires - self._control.now(), 0) if expires else 0

    def extend(self, ttl: float) -> None:
        """AgentKit does not say whether a TTL counts from now or from creation.

        The first request adds the Session's age, so it cannot end the Session under either
        reading. The reply shows which one holds.
        """
        check_ttl(ttl)
        created, now = self.describe().created, self._control.now()
        expires = self._set_ttl(ttl + max(now - (created or now), 0))
        if expires > self._control.now() + ttl + _SLACK_SECONDS:
            expires = self._set_ttl(ttl)
        if expires < now + ttl - _SLACK_SECONDS:
            raise ProviderError(
                f"AgentKit gives Session {self.id} only {max(expires - now, 0):.0f} s more, "
                f"not {ttl:.0f} s. Copy out what you need, and start a new sandbox."
            )

    def pause(self) -> None:
        self._change("PauseSession", leaving=_READY, until=_PAUSED)

    def resume(self) -> None:
        left = self.seconds_left()
        ttl = min(max(math.ceil(left or self._options.ttl), MIN_TTL), MAX_TTL)
        self._change("ResumeSession", leaving=_PAUSED, until=_READY, Ttl=ttl, TtlUnit="second")

    def delete(self) -> None:
        wait_until(self._try_delete, seconds=2 * _UNKNOWN_SECONDS, what=f"Session {self.id}")

    def _try_delete(self) -> bool:
        try:
            self._call("DeleteSession")
        except SandboxGoneError:
            return not self._may_be_unknown()
        except ServiceError as error:
            # It may refuse to delete a Session that is on its way out.
            if error.retryable or not Record.parse(self._call("GetSession")).ended:
                raise
        return True

    def _may_be_unknown(self) -> bool:
        since = self._starting_since
        return since is not None and time.monotonic() - since < _UNKNOWN_SECONDS

    def _set_ttl(self, seconds: float) -> float:
        reply = self._call("SetSessionTtl", Ttl=min(math.ceil(seconds), MAX_TTL), TtlUnit="second")
        return timestamp(reply.get("ExpireAt")) or self.describe().expires or 0

    def _change(
        self, action: str, *, leaving: frozenset[str], until: frozenset[str], **fields: Any
    ) -> None:
        """The status decides, so neither a lost reply nor a repeated call does harm."""
        asked = False

        def arrived() -> bool:
            nonlocal asked
            status = self.describe().status
            if status in leaving and not asked:
                self._control.call(action, SessionId=self.id, **fields)
                asked = True
            return status in until

        wait_until(arrived, seconds=self._options.ready_timeout, what=f"{action} of {self.id}")

    def _call(self, action: str, **fields: Any) -> Json:
        try:
            return self._control.insist(action, SessionId=self.id, **fields)
        except ServiceError as error:
            if not error.not_found:
                raise
            service = self._control.service
            raise SandboxGoneError(
                f"AgentKit has no Session {self.id} of Tool {service.tool_id} in {service.region}."
            ) from error
