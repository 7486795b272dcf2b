"""Runs the code blocks of an ADK agent."""

from __future__ import annotations

import base64
import hashlib
import mimetypes
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import (
    CodeExecutionInput,
    CodeExecutionResult,
    File,
)
from google.adk.sessions import Session
from pydantic import PrivateAttr

from ... import CodeResult, ConfigError
from .._blocking import block
from ..tools._bounds import joined, spill
from ..tools._calling import MAX_CHARACTERS
from ..tools._commands import RESTARTED, code_output, stale_note
from ._binding import REPLACED, Binding, key_of


class SandplugCodeExecutor(BaseCodeExecutor):
    """Runs Python in the session's sandbox, where variables and files last between turns.

    Files that the code writes, and the images that it shows, become
    artifacts, if the runner has an artifact service.

    Args:
        spec: A config string, as for `Sessions`.
        **options: The fields of `BaseCodeExecutor`, such as `timeout_seconds`. The rest are as
            for `Sessions`.
    """

    stateful: bool = True
    _binding: Binding = PrivateAttr()

    def __init__(self, spec: str | None = None, **options: Any) -> None:
        fields = {name: options.pop(name) for name in type(self).model_fields if name in options}
        super().__init__(**fields)
        if not self.stateful:
            raise ConfigError("SandplugCodeExecutor is always stateful.")
        self._binding = Binding(spec, options)

    def execute_code(
        self, invocation_context: InvocationContext, code_execution_input: CodeExecutionInput
    ) -> CodeExecutionResult:
        session = invocation_context.session
        files = {each.name: _content(each) for each in code_execution_input.input_files}
        with self._binding.lease(key_of(session), dict(session.state)) as sandbox:
            try:
                result = sandbox.run_code(
                    code_execution_input.code, files=files, timeout=self.timeout_seconds
                )
            except ConfigError as error:
                return _with_exit_code(CodeExecutionResult(stderr=str(error)), 1)
            # ADK takes any stderr for a failure, and then shows the model nothing else.
            output = block(spill, sandbox, code_output(result), MAX_CHARACTERS)
            if result.stale_modules:
                output = joined(output, stale_note(result, "Use importlib.reload on them."))
            if sandbox.is_new and _has_run_code(session):
                output = f"{REPLACED}\n{output}"
            elif result.state_lost:
                output = f"{RESTARTED}\n{output}"
        made = {**result.files, **_images(result)} if invocation_context.artifact_service else {}
        outcome = CodeExecutionResult(
            stdout="" if result.error else output,
            stderr=output if result.error else "",
            output_files=[File(name, content, _mime_type(name)) for name, content in made.items()],
        )
        return _with_exit_code(outcome, 124 if result.timed_out else int(bool(result.error)))

    async def release(self, session: Session) -> None:
        """Destroy this session's sandbox."""
        await self._binding.end(key_of(session), session.state)


def _with_exit_code(result: CodeExecutionResult, code: int) -> CodeExecutionResult:
    """The google-adk that VeADK pins takes no such argument."""
    result.exit_code = code
    return result


def _has_run_code(session: Session) -> bool:
    """ADK does not save an executor's changes to the state, but the events tell."""
    contents = (event.content for event in session.events if event.content)
    return any(part.code_execution_result for each in contents for part in each.parts or ())


def _images(result: CodeResult) -> dict[str, bytes]:
    """Named by their content, so that a later figure does not replace an earlier artifact."""
    named = {}
    for output in result.outputs:
        if output.mime.startswith("image/"):
            ending = mimetypes.guess_extension(output.mime) or ""
            named[f"figure-{hashlib.sha256(output.data).hexdigest()[:8]}{ending}"] = output.data
    return named


def _content(file: File) -> bytes:
    return base64.b64decode(file.content) if isinstance(file.content, str) else file.content


def _mime_type(name: str) -> str:
    return mimetypes.guess_type(name)[0] or "application/octet-stream"
