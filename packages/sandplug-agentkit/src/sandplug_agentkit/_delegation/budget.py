"""How long a task may take, and how long its sandbox must therefore live."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

from pydantic import TypeAdapter, ValidationError

from sandplug import ConfigError
from sandplug.provider import Duration

from .._options import MAX_TTL, check_ttl


@dataclass(frozen=True)
class Budget:
    request_timeout: float
    expiry_buffer: float
    ready_timeout: float
    ttl: float

    @property
    def needed(self) -> float:
        """What the sandbox must have left when a task is submitted."""
        return self.request_timeout + self.expiry_buffer

    @classmethod
    def of(cls, request_timeout: object, expiry_buffer: object, ready: object, ttl: object) -> Self:
        """The ttl is raised so that it covers a task and two waits for readiness."""
        request = _seconds("request_timeout", request_timeout)
        buffer = _seconds("expiry_buffer", expiry_buffer)
        waiting = _seconds("ready_timeout", ready)
        if not (request and waiting):
            raise ConfigError("request_timeout and ready_timeout must be above 0.")
        if (total := request + buffer + 2 * waiting) >= MAX_TTL:
            raise ConfigError(
                f"request_timeout + expiry_buffer + 2 * ready_timeout is {total:g} s. It must be "
                f"below {MAX_TTL} s, the longest that AgentKit lets a sandbox live."
            )
        lifetime = max(check_ttl(_seconds("ttl", ttl)), math.floor(total) + 1)
        return cls(request, buffer, waiting, lifetime)


def _seconds(name: str, value: object) -> float:
    try:
        return TypeAdapter(Duration).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ConfigError(f"Bad {name}: {reason}.") from None
