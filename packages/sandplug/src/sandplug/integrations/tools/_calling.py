"""From a model's call to its result. Whatever the model sends, the outcome is text."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from ... import BinaryFileError, ConfigError, Sandbox, SandboxError, SandboxGoneError
from ._bounds import NOTES, encodable, excerpt
from ._definitions import Settings, Tool, select

MAX_CHARACTERS = 30_000
_LEAST_CHARACTERS = 1000


@dataclass(frozen=True)
class ToolResult:
    """`text` is for the model. `error` is why the call failed; a non-zero exit is no failure."""

    text: str
    error: Exception | None = None


class Toolbox:
    """A choice of tools and their settings, for use on any sandbox."""

    def __init__(
        self,
        names: Iterable[str] | None = None,
        skills: Sequence[str] = (),
        max_characters: int = MAX_CHARACTERS,
    ) -> None:
        if not isinstance(max_characters, int) or max_characters < _LEAST_CHARACTERS:
            raise ConfigError(f"max_characters must be a whole number from {_LEAST_CHARACTERS}.")
        self.tools = select(names)
        self._limit = max_characters
        self._settings = Settings(max_characters - NOTES, skills)

    def parse(self, name: object, arguments: object) -> Tool | ToolResult:
        """The checked call, or a result that says what is wrong with it."""
        try:
            return self._parse(name, arguments)
        except ConfigError as error:
            return self.failure(error)

    async def run(self, sandbox: Sandbox, call: Tool | ToolResult) -> ToolResult:
        if isinstance(call, ToolResult):
            return call
        try:
            return self.result(await call.run(sandbox, self._settings))
        except (SandboxError, OSError) as error:
            return self.failure(error)

    def failure(self, error: Exception, advice: str = "") -> ToolResult:
        return self.result(f"Error: {_explain(error)} {advice}".rstrip(), error)

    def result(self, text: str, error: Exception | None = None) -> ToolResult:
        return ToolResult(excerpt(encodable(text), self._limit), error)

    def _parse(self, name: object, arguments: object) -> Tool:
        tool = self.tools.get(name) if isinstance(name, str) else None
        if tool is None:
            raise ConfigError(f"There is no tool {name!r}. The tools are: {', '.join(self.tools)}.")
        fields = tool.model_fields
        usage = f"{name} takes: " + ", ".join(
            key if fields[key].is_required() else f"{key} (optional)" for key in fields
        )
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except (ValueError, RecursionError) as error:
                raise ConfigError(f"The arguments are not valid JSON: {error}. {usage}.") from None
        if not isinstance(arguments, Mapping | None):
            raise ConfigError(f"The arguments must be a JSON object. {usage}.")
        # Models send null for an argument that they mean to leave out.
        given = {key: value for key, value in (arguments or {}).items() if value is not None}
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
