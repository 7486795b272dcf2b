"""Logs and traces operations. Neither ever gets a command, a path, content or a variable.

An exception's message may quote any of those, so only its type is recorded.
"""

from __future__ import annotations

import functools
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from ._results import ExecuteResponse, RunResult

logger = logging.getLogger("sandplug")
logger.addHandler(logging.NullHandler())


@dataclass
class Subject:
    """The sandbox that a span or a log record is about. It has no id until it is created."""

    provider: str
    sandbox_id: str | None = None

    def attributes(self) -> dict[str, str | int]:
        known = {"sandplug.provider": self.provider, "sandplug.sandbox.id": self.sandbox_id}
        return {name: str(value) for name, value in known.items() if value}


class Observation:
    """What an operation tells about itself as it goes. This one records nothing."""

    def report(self, result: object) -> None: ...


class _Record(Observation):
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.attributes = subject.attributes()

    def report(self, result: object) -> None:
        if isinstance(result, ExecuteResponse | RunResult):
            self.attributes["process.exit.code"] = result.exit_code
            self.attributes["sandplug.timed_out"] = result.timed_out


_UNOBSERVED = nullcontext(Observation())


def observe(
    operation: str, subject: Subject, arguments: Sequence[object] = ()
) -> AbstractContextManager[Observation]:
    # A program that traces has imported the API itself, so no other pays for the import.
    if "opentelemetry.trace" in sys.modules or logger.isEnabledFor(logging.DEBUG):
        return _recording(operation, _Record(subject))
    return _UNOBSERVED


@contextmanager
def _recording(operation: str, record: _Record) -> Iterator[Observation]:
    began, attributes = time.monotonic(), record.attributes
    with _span(f"sandplug.{operation}", attributes):
        try:
            yield record
        except BaseException as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            attributes |= record.subject.attributes()
            logger.debug("%s took %.3f s: %s", operation, time.monotonic() - began, attributes)


@contextmanager
def _span(name: str, attributes: dict[str, str | int]) -> Iterator[None]:
    if not (tracer := _tracer()):
        yield
        return
    from opentelemetry.trace import StatusCode

    with tracer.start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield
        except Exception:
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            span.set_attributes(attributes)


def _tracer() -> Any:
    """`None` until the program has set a tracer provider."""
    if not sys.modules.get("opentelemetry.trace"):
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else _tracer_of(provider)


@functools.lru_cache(maxsize=1)
def _tracer_of(provider: Any) -> Any:
    return provider.get_tracer("sandplug")
