"""Reads what `code.sh` prints. Any code in the sandbox can have written it."""

from __future__ import annotations

import base64
import json
import re

from pydantic import BaseModel

from ..._errors import ProviderError, UnsupportedError
from ..._results import CodeResult, Output, RunResult
from ..._wire import scripts
from ..._wire.frames import malformed

_ENDINGS = {
    "timeout": "The code timed out and was interrupted.",
    "flood": "The code printed over 64 MiB and was interrupted.",
    "lost": "The interpreter ended, and its variables are lost.",
}
_MARK = re.compile(rb"<sandplug-drained [0-9a-f]{16}>\n")  # A killed call may have left its own.
_UNDRAINED = "\n[Some output may be missing: the sandbox could not store it.]\n"


class _Report(BaseModel):
    value: str | None = None
    outputs: tuple[tuple[str, str], ...] = ()
    stale_modules: tuple[str, ...] = ()


def parse(result: RunResult, token: str, *, needed: str) -> CodeResult:
    """`needed` names the programs that can run the kernel."""
    if result.timed_out:
        return CodeResult(error=_ENDINGS["timeout"], timed_out=True)
    happened, *fields = result.stdout.split(f"\n{token}\n".encode(), 100_000)
    events = happened[:100].decode(errors="replace").split()
    if len(fields) < 4:
        raise ProviderError(f"The sandbox could not start its interpreter: {complaint(result)}")
    stdout, stderr, error = (_MARK.sub(b"", field).decode(errors="replace") for field in fields[:3])
    if "unstarted" in events and "timeout" not in events:
        said = stderr.strip()[-500:]
        raise UnsupportedError(
            f"The interpreter did not start. It must be {needed}. {said}".strip()
        )

    files, left = _files(fields[4:])
    if left:
        stderr += (
            f"\n[{len(left)} files stay in the sandbox, past the limit: {', '.join(left[:10])}]\n"
        )
    if "undrained" in events:
        stderr += _UNDRAINED
    report, outputs = _report(fields[3])
    notes = [note for event, note in _ENDINGS.items() if event in events]
    return CodeResult(
        stdout,
        stderr,
        "\n".join([*notes, error]).strip() or None,
        files,
        timed_out="timeout" in events,
        state_lost="lost" in events or "restarted" in events,
        value=report.value,
        outputs=outputs,
        stale_modules=report.stale_modules,
    )


def complaint(result: RunResult) -> str:
    return result.stderr[-500:].decode(errors="replace").strip()


def _report(field: bytes) -> tuple[_Report, tuple[Output, ...]]:
    """A kernel that died, or that version 0.1 started, sends none."""
    try:
        report = _Report.model_validate(json.loads(field or b"{}"))
        return report, tuple(Output(mime, base64.b64decode(data)) for mime, data in report.outputs)
    except (ValueError, RecursionError):
        raise malformed("the interpreter's report") from None


def _files(fields: list[bytes]) -> tuple[dict[str, bytes], list[str]]:
    """Those that were sent, and the names of those past the limit."""
    files, left = {}, []
    for label, content in zip(fields[::2], fields[1::2], strict=False):
        named = re.fullmatch(r"(!?)\./([^/\0][^\0]*)", scripts.to_text(label))
        if not named or ".." in named[2].split("/"):
            raise malformed("a file's name")
        if named[1]:
            left.append(named[2])
        else:
            files[named[2]] = content
    return files, left
