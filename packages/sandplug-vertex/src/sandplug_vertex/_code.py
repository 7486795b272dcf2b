"""The code kind: the service's own interpreter.

The service has no timeout, no working directory and no word on lost variables, so the user's
code runs inside a small guest program that adds them. The guest keeps an epoch among the
variables: when that changes, they were lost.
"""

from __future__ import annotations

import base64
import dataclasses
import functools
import importlib.resources
import json
import os
import re
import threading
import time
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NoReturn

from sandplug import (
    Capabilities,
    CodeResult,
    ConfigError,
    OutcomeUnknownError,
    Output,
    ProviderError,
)
from sandplug.provider import (
    CodeRequest,
    Limits,
    Reply,
    Request,
    SupportsCode,
    SupportsCodeReset,
    SupportsTransfer,
    python_kernel,
)

from . import _kinds
from ._connection import Unanswered, VertexConnection
from ._service import Service, Throttled, ticks

_LONGEST_CODE = 285.0  # The service ends a call at 300 s.
_LATENCY = 30
_THROTTLED_SECONDS = 70  # Google counts requests by the minute.
_MAX_REQUEST_BYTES = 100 * 10**6
_MAX_FILES, _MAX_FILE_BYTES = 100, 32 * 2**20
_LOST = "The interpreter ended, and its variables are lost."


@dataclasses.dataclass
class Answer:
    """What one call gave. `record` is the guest's report."""

    stdout: str
    stderr: str
    failed: bool
    files: dict[str, bytes]
    record: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def parse(cls, chunks: list[Any]) -> Answer:
        """A file named x.json has the MIME type of the result, and differs only by its name."""
        result, files = None, {}
        for chunk in chunks:
            attributes = (chunk.metadata and chunk.metadata.attributes) or {}
            if name := attributes.get("file_name", b"").decode(errors="replace"):
                if not name.startswith("/") and ".." not in name.split("/"):
                    files[name] = chunk.data or b""
            elif chunk.mime_type == "application/json":
                result = _loads(chunk.data or b"")
        if result is None:
            raise Unanswered("Vertex AI sent no result.")
        stdout, stderr = (result.get(key) or "" for key in ("msg_out", "msg_err"))
        return cls(stdout, stderr, bool(result.get("exit_status_int")), files)

    def result(self, seconds: float, *, state_lost: bool) -> CodeResult:
        record, timed_out = self.record, bool(self.record.get("timed_out"))
        note = f"The code timed out after {seconds:g} s and was interrupted.\n" if timed_out else ""
        shown = record.get("outputs", ())
        return CodeResult(
            self.stdout,
            self.stderr,
            (note + record.get("error", "")).strip() or None,
            self.files,
            timed_out,
            state_lost,
            value=record.get("value"),
            outputs=tuple(Output(mime, base64.b64decode(data)) for mime, data in shown),
            stale_modules=tuple(record.get("stale_modules", ())),
        )


class CodeConnection(VertexConnection, SupportsCode):
    def __init__(self, service: Service, name: str, variant: str, state: str) -> None:
        super().__init__(service, name, variant, state)
        self._report: dict[str, Any] = {}
        self._turn = threading.Lock()  # Time in the service's queue would count as running.

    @property
    def languages(self) -> frozenset[str]:
        return frozenset({self._variant})

    def prepare(self) -> Capabilities:
        capabilities = super().prepare()
        self._report = self._service.until(self._probe, "start an interpreter")
        return capabilities

    def run_code(self, request: CodeRequest) -> CodeResult:
        if sum(map(len, request.files.values())) + len(request.code) > _MAX_REQUEST_BYTES:
            raise ConfigError("Vertex AI takes 100 MB of files in one call. Send fewer.")
        seconds = min(request.timeout or _LONGEST_CODE, _LONGEST_CODE)
        with self._turn:
            for _ in ticks(_THROTTLED_SECONDS):
                began = time.monotonic()
                try:
                    answer = self._interpret(request, seconds)
                except Throttled as error:
                    throttled = error
                except Unanswered as error:
                    return self._after_silence(error, timed_out=time.monotonic() - began >= seconds)
                else:
                    return answer.result(seconds, state_lost=self._take_epoch(answer.record))
        raise throttled

    @abstractmethod
    def _probe(self) -> dict[str, Any]: ...

    @abstractmethod
    def _interpret(self, request: CodeRequest, seconds: float) -> Answer: ...

    def _after_silence(self, error: Unanswered, *, timed_out: bool) -> CodeResult:
        """The service words a crash like any other failure, so ask the interpreter."""
        try:
            is_lost = self._take_epoch(self._probe())
        except ProviderError:
            is_lost = False
        if not is_lost:
            raise OutcomeUnknownError(
                f"No result came back ({str(error).rstrip('.')}). The code ran once or not at "
                "all, and may still be running: check before repeating it."
            ) from error
        note = "The code timed out and did not give way. " if timed_out else ""
        return CodeResult(error=note + _LOST, timed_out=timed_out, state_lost=True)

    def _take_epoch(self, record: Mapping[str, Any]) -> bool:
        known = self._report["epoch"]
        self._report["epoch"] = record.get("epoch", known)
        return bool(self._report["epoch"] != known)

    def _send(self, code: str, files: Mapping[str, bytes], seconds: float) -> Answer:
        chunks = [
            {"name": name, "content": content, "mimeType": "application/octet-stream"}
            for name, content in files.items()
        ]
        execute = self._service.sandboxes.execute_code
        reply = self._execute(execute, seconds, input_data={"code": code, "files": chunks})
        return Answer.parse(reply.outputs or [])


class PythonConnection(CodeConnection, SupportsCodeReset, SupportsTransfer):
    # Calls take turns in the interpreter, so a command is polled in short ones.
    limits = Limits(
        command_bytes=128 * 1024 - 1, reply_bytes=10**6, call_seconds=2, latency_seconds=60
    )

    def prepare(self) -> Capabilities:
        capabilities = super().prepare()
        if self._report["refusal"]:
            capabilities = dataclasses.replace(capabilities, shell=False)
            _kinds.check_settings(self._service.options, capabilities)
        return capabilities

    def run(self, request: Request) -> Reply:
        order = {"task": "shell", "command": request.command, "seconds": request.timeout}
        answer = self._send(_python({**order, "token": _token()}), {}, request.timeout)
        return Reply(answer.stdout + answer.stderr)

    def reset_code(self) -> None:
        with self._turn:
            self._take_epoch(self._order({"task": "reset"}, {}, 2 * _LATENCY).record)

    def put_file(self, path: str, data: bytes) -> None:
        self._transfer({"task": "put"}, {path: data})

    def get_file(self, path: str, limit: int) -> bytes:
        answer = self._transfer({"task": "get", "path": path, "limit": limit}, {})
        return answer.files.get(f"{answer.record['outbox']}.0", b"")

    def _transfer(self, order: dict[str, Any], files: Mapping[str, bytes]) -> Answer:
        try:
            return self._order(order, files, _LONGEST_CODE)
        except OSError as error:
            raise ProviderError(f"The sandbox could not move a file: {error}") from error

    def _probe(self) -> dict[str, Any]:
        answer = self._send(_python({"task": "probe", "token": _token()}), {}, 2 * _LATENCY)
        reports = re.findall(r'\{"epoch".*\}', answer.stdout)
        return _loads(reports[-1]) if reports else _unusable(answer)

    def _interpret(self, request: CodeRequest, seconds: float) -> Answer:
        order = {"task": "code", "code": request.code, "seconds": seconds}
        order |= {"kernel": python_kernel()}
        order |= {"cwd": request.cwd, "env": dict(request.env)}
        order |= {"room": _MAX_FILE_BYTES, "count": _MAX_FILES}
        answer = self._order(order, request.files, seconds + _LATENCY)
        carried, answer.files, left = answer.files, {}, answer.record["left"]
        for name, carrier in answer.record["files"].items():
            if name.startswith("/") or ".." in name.split("/"):
                raise ProviderError("The sandbox named a file outside its working directory.")
            if carrier is None or carrier in carried:
                answer.files[name] = carried[carrier] if carrier else b""
            else:
                left.append(name)
        if left:
            shown = ", ".join(left[:10])
            answer.stderr += f"\n[{len(left)} files stay in the sandbox, past the limit: {shown}]\n"
        return answer

    def _order(self, order: dict[str, Any], files: Mapping[str, bytes], seconds: float) -> Answer:
        token = _token()
        arrivals = {f"sandplug-in-{token}.{number}": path for number, path in enumerate(files)}
        uploads = {name: files[path] for name, path in arrivals.items()}
        code = _python({**order, "token": token, "arrivals": arrivals})
        answer, outbox = self._send(code, uploads, seconds), f"sandplug-out-{token}"
        if f"{outbox}.json" not in answer.files:
            raise Unanswered(f"The interpreter sent no report: {answer.stderr[-500:]}")
        answer.record = {**_loads(answer.files[f"{outbox}.json"]), "outbox": outbox}
        if failure := answer.record.get("failure"):
            raise OSError(*failure)
        return answer


class JavaScriptConnection(CodeConnection):
    def _probe(self) -> dict[str, Any]:
        answer = self._order({}, {}, 2 * _LATENCY)
        return answer.record or _unusable(answer)

    def _interpret(self, request: CodeRequest, seconds: float) -> Answer:
        if nested := [name for name in request.files if "/" in name]:
            raise ConfigError(f"A JavaScript sandbox takes files with no folder, not {nested[0]}.")
        if self._report["interrupts"]:
            order = {"code": request.code, "seconds": seconds}
            answer = self._order(order, request.files, seconds + _LATENCY)
        else:
            answer = self._order({}, request.files, seconds + _LATENCY, then=request.code)
        if answer.failed and "error" not in answer.record:
            answer.record["error"], answer.stderr = answer.stderr or "The code failed.", ""
        return answer

    def _order(
        self, order: dict[str, Any], files: Mapping[str, bytes], seconds: float, then: str = ""
    ) -> Answer:
        token = _token()
        code = f"({_guest('javascript.js')})({json.dumps({**order, 'token': token})});{then}"
        answer = self._send(code, files, seconds)
        line = re.compile(f"{token}({{.*}})\n?")
        for record in line.findall(f"{answer.stdout}\n{answer.stderr}"):
            answer.record |= _loads(record)
        answer.stdout, answer.stderr = line.sub("", answer.stdout), line.sub("", answer.stderr)
        return answer


def _python(order: dict[str, Any]) -> str:
    """One expression, which defines no name and relies on none that the user may have taken."""
    source = f"{_guest('python.py')}\nserve(json.loads(order), shared)"
    return (
        f"(lambda b: b.exec(b.compile({source!a}, '<sandplug>', 'exec'), "
        f"{{'order': {json.dumps(order)!a}, 'shared': b.globals()}}))(__import__('builtins'))"
    )


def _unusable(answer: Answer) -> NoReturn:
    raise ProviderError(f"The interpreter failed its first check: {answer.stderr[-500:]}")


@functools.cache
def _guest(name: str) -> str:
    return importlib.resources.files("sandplug_vertex").joinpath("_guests", name).read_text("utf-8")


def _token() -> str:
    return os.urandom(8).hex()


def _loads(text: str | bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise Unanswered("The sandbox's result is malformed.") from error
