"""Logs and traces operations. Neither gets content or a variable's value.

Commands and paths are recorded only for an audit trail. An exception's message may quote any of
those, so only its type is recorded.
"""

from __future__ import annotations

import functools
import logging
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ._results import CodeResult, ExecuteResponse, RunResult

Attributes = dict[str, str | int]

# The parameters of operations that an audit trail records, and the names that it gives them.
_AUDITED = {
    "command": "command",
    "argv": "command",
    "code": "code",
    "cwd": "cwd",
    "user": "user",
    "path": "path",
    "remote": "path",
    "local": "local_path",
    "pattern": "pattern",
    "process_id": "process.id",
}
_LONGEST_AUDITED = 16_000

logger = logging.getLogger("sandplug")
logger.addHandler(logging.NullHandler())
_audit_logger = logging.getLogger("sandplug.audit")
_current: ContextVar[Subject | None] = ContextVar("sandplug_subject", default=None)


@dataclass
class Subject:
    """The sandbox that a span or a log record is about. It has no id until it is created."""

    provider: str
    sandbox_id: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    namespace: str | None = None

    def __post_init__(self) -> None:
        logging.getLogger(f"sandplug.{self.provider}").addFilter(_name_subject)

    def attributes(self) -> Attributes:
        known = {"sandplug.provider": self.provider, "sandplug.sandbox.id": self.sandbox_id}
        return {name: str(value) for name, value in known.items() if value} | self.tags()

    def tags(self) -> Attributes:
        """What the user has said about it."""
        tags: Attributes = {f"sandplug.label.{name}": text for name, text in self.labels.items()}
        return tags if self.namespace is None else {"sandplug.namespace": self.namespace} | tags


class Observation(AbstractContextManager["Observation"]):
    """A block that is about a subject, which its log records then name. It records no more."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def __enter__(self) -> Observation:
        self._outer = _current.get()
        _current.set(self.subject)
        return self

    def __exit__(self, *_: object) -> None:
        _current.set(self._outer)

    def report(self, result: object) -> None:
        """Note what the operation returns."""

    def fail(self, kind: str) -> None:
        """Note a failure that the operation returns rather than raises."""


class _Record(Observation):
    def __init__(self, subject: Subject, attributes: Attributes) -> None:
        super().__init__(subject)
        self.attributes = attributes
        self.failed = False

    def report(self, result: object) -> None:
        if isinstance(result, ExecuteResponse | RunResult):
            self.attributes["process.exit.code"] = result.exit_code
        if isinstance(result, ExecuteResponse | RunResult | CodeResult):
            self.attributes["sandplug.timed_out"] = result.timed_out
        if isinstance(result, CodeResult) and result.error is not None:
            self.fail("CodeError")  # Even the name of the code's exception may be data.

    def fail(self, kind: str) -> None:
        self.attributes["error.type"] = kind
        self.failed = True


def about(subject: Subject) -> Observation:
    """For a block that is no operation, but may log."""
    return Observation(subject)


def observe(
    operation: str, subject: Subject, arguments: Callable[[], Mapping[str, object]] = dict
) -> AbstractContextManager[Observation]:
    """`arguments` gives the operation's by name, and is called only for an audit trail."""
    if os.environ.get("SANDPLUG_AUDIT", "").strip().lower() in ("1", "on", "true", "yes"):
        return _recording(operation, _Record(subject, _audited(arguments())), audit=True)
    # A program that traces has imported the API itself, so no other pays for the import.
    if "opentelemetry.trace" in sys.modules or logger.isEnabledFor(logging.DEBUG):
        return _recording(operation, _Record(subject, {}), audit=False)
    return Observation(subject)


def _audited(arguments: Mapping[str, object]) -> Attributes:
    attributes: Attributes = {}
    for parameter, value in arguments.items():
        if parameter in _AUDITED and value is not None:
            text = shlex.join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            if len(text) > _LONGEST_AUDITED:
                text = f"{text[:_LONGEST_AUDITED]}[cut from {len(text)} characters]"
            # Exporters drop text that is not valid UTF-8, such as some files' names.
            attributes[f"sandplug.{_AUDITED[parameter]}"] = text.encode(
                errors="backslashreplace"
            ).decode()
    return attributes


@contextmanager
def _recording(operation: str, record: _Record, *, audit: bool) -> Iterator[Observation]:
    began, attributes = time.monotonic(), record.attributes
    log = _audit_logger.info if audit else logger.debug

    def details() -> Attributes:
        return {"sandplug.sandbox.id": record.subject.sandbox_id or "", **attributes}

    with record, _span(f"sandplug.{operation}", record):
        if audit:  # Before it too, since this process may not live to see its end.
            log("%s starts: %s", operation, details(), extra=attributes)
        try:
            yield record
        except Exception as error:
            record.fail(type(error).__name__)
            raise
        except BaseException as error:  # A cancellation is no failure.
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            seconds = time.monotonic() - began
            log("%s took %.3f s: %s", operation, seconds, details(), extra=attributes)


@contextmanager
def _span(name: str, record: _Record) -> Iterator[None]:
    if not (tracer := _tracer()):
        yield
        return
    from opentelemetry.trace import StatusCode

    with tracer.start_as_current_span(
        name,
        attributes=record.subject.attributes() | record.attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        finally:
            span.set_attributes(record.subject.attributes() | record.attributes)
            if record.failed:
                span.set_status(StatusCode.ERROR)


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


def _name_subject(record: logging.LogRecord) -> bool:
    """As fields for structured handlers, and in the text for plain ones."""
    if subject := _current.get():
        vars(record).update(subject.attributes())
        if (tags := subject.tags()) and isinstance(record.args, tuple):
            template = str(record.msg) if record.args else str(record.msg).replace("%", "%%")
            record.msg, record.args = f"{template} %s", (*record.args, tags)
    return True


# A logger's filter does not see the records of its children.
for _name in ("", ".audit", ".pool", ".sessions", ".setup", ".transfer", ".wire"):
    logging.getLogger(f"sandplug{_name}").addFilter(_name_subject)
