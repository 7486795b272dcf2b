"""From a model's call to its result. Whatever the model sends, it gets an answer."""

from __future__ import annotations

import dataclasses
import json
import threading
from collections.abc import Iterable, Mapping, Sequence

from pydantic import ValidationError

from ... import BinaryFileError, ConfigError, Output, Sandbox, SandboxError, SandboxGoneError
from ..._telemetry import observe
from . import _instructions
from ._bounds import NOTES, encodable, excerpt, joined
from ._catalogue import Preset, select
from ._responses import Shell, ShellResult
from ._tool import Context, Memory, Tool, ToolResult

MAX_CHARACTERS = 30_000
_LEAST_CHARACTERS = 1000
_MAX_SANDBOXES = 1000


class _Memories:
    """Those of the sandboxes that were used last. A pickled agent starts without any."""

    def __init__(self) -> None:
        self._by_id: dict[str, Memory] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[_Memories], tuple[()]]:
        return _Memories, ()

    def of(self, sandbox: Sandbox) -> Memory:
        with self._lock:
            memory = self._by_id.pop(sandbox.id, Memory())
            self._by_id[sandbox.id] = memory
            if len(self._by_id) > _MAX_SANDBOXES:
                del self._by_id[next(iter(self._by_id))]
            return memory


class Toolbox:
    """A choice of tools and their settings, for use on any sandbox."""

    def __init__(
        self,
        names: Iterable[str] | None = None,
        skills: Sequence[str] = (),
        max_characters: int = MAX_CHARACTERS,
        *,
        preset: Preset | None = None,
        shell: str | None = None,
        jobs: bool = False,
    ) -> None:
        if not isinstance(max_characters, int) or max_characters < _LEAST_CHARACTERS:
            raise ConfigError(f"max_characters must be a whole number from {_LEAST_CHARACTERS}.")
        if not isinstance(shell, str | None):
            raise ConfigError("shell is the name of a lasting shell, such as 'default'.")
        self._shell = "default" if shell is None and preset == "claude" else shell
        self.tools = select(names, preset, lasting=self._shell is not None, jobs=jobs)
        self._limit = max_characters
        self._skills = skills
        self._memories = _Memories()

    def parse(self, name: object, arguments: object) -> Tool | ToolResult:
        """The checked call, or a result that says what is wrong with it."""
        try:
            return self._parse(name, arguments)
        except ConfigError as error:
            return self.failure(error)

    async def run(self, sandbox: Sandbox, call: Tool | ToolResult) -> ToolResult:
        if isinstance(call, ToolResult):
            return call
        with observe(f"tool.{call.tool_name}", sandbox._subject) as seen:
            result = await self._run(sandbox, call)
            if result.error:
                seen.fail(type(result.error).__name__)
            return result

    async def _run(self, sandbox: Sandbox, call: Tool) -> ToolResult:
        memory = self._memories.of(sandbox)
        try:
            answer = await call.run(
                sandbox, Context(self._limit - NOTES, self._skills, self._shell, memory)
            )
        except (SandboxError, OSError) as error:
            return self.failure(error)
        result = ToolResult(answer) if isinstance(answer, str) else answer
        text = result.text
        if call.runs_programs and (note := await _instructions.refusals(sandbox, memory, text)):
            text = joined(text, note)
            if isinstance(result, ShellResult):
                result = result.with_note(note)
        return dataclasses.replace(result, text=excerpt(encodable(text), self._limit))

    def failure(self, error: Exception, advice: str = "") -> ToolResult:
        parts = ["Error:", _explain(error), *getattr(error, "__notes__", ()), advice]
        return self.result(" ".join(parts).rstrip(), error)

    def result(
        self, text: str, error: Exception | None = None, images: tuple[Output, ...] = ()
    ) -> ToolResult:
        return ToolResult(excerpt(encodable(text), self._limit), error, images)

    def _parse(self, name: object, arguments: object) -> Tool:
        tool = self.tools.get(name) if isinstance(name, str) else None
        if name == Shell.tool_name and "exec_command" in self.tools:
            tool = Shell  # The caller has declared the API's own tool beside the preset's.
        if tool is None:
            raise ConfigError(f"There is no tool {name!r}. The tools are: {', '.join(self.tools)}.")
        fields = tool.model_fields
        usage = f"{name} takes: " + ", ".join(
            key if fields[key].is_required() else f"{key} (optional)" for key in fields
        )
        if isinstance(arguments, str) and tool.grammar and not arguments.lstrip().startswith("{"):
            arguments = {"input": arguments}
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except (ValueError, RecursionError) as error:
                raise ConfigError(f"The arguments are not valid JSON: {error}. {usage}.") from None
        if not isinstance(arguments, Mapping | None):
            raise ConfigError(f"The arguments must be a JSON object. {usage}.")
        # Models send null for an argument that they mean to leave out.
        given = {
            key: value
            for key, value in (arguments or {}).items()
            if value is not None and key not in tool.tolerated
        }
        try:
            return tool.model_validate(given)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}"
                for each in error.errors()[:10]
            ]
        raise ConfigError(f"Bad arguments. {'; '.join(problems)}. {usage}.")


def _explain(error: Exception) -> str:
    if isinstance(error, SandboxGoneError):
        return f"The sandbox is gone, with its files and processes. {error}"
    if isinstance(error, BinaryFileError):
        return "The file is binary, not text. Look at it with a command, such as file or od."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
