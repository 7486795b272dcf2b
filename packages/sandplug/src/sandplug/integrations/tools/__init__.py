"""A sandbox as tools for the Anthropic, Gemini and OpenAI APIs. It needs none of their SDKs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ... import Sandbox
from .._blocking import block
from ._calling import MAX_CHARACTERS, Toolbox, ToolResult
from ._dialects import Api, dialect, field

__all__ = ["SandboxTools", "ToolResult"]


class SandboxTools:
    """Declares tools to a model and answers its calls. The sandbox stays the caller's to close.

    Args:
        names: Some of `bash`, `read`, `write`, `edit`, `ls`, `glob`, `grep`, `run_code` and
            `load_skill`. By default all, or `run_code` alone where the sandbox has no shell.
        skills: The directories that `load_skill` looks in, as for `Sandbox.list_skills`.
        max_characters: The longest result. One that is cut says how to get the rest.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *,
        names: Iterable[str] | None = None,
        skills: Sequence[str] = (),
        max_characters: int = MAX_CHARACTERS,
    ) -> None:
        if not isinstance(sandbox, Sandbox):
            raise TypeError("SandboxTools takes the `sb` of `with create_sandbox() as sb`.")
        if names is None and not sandbox.capabilities.shell:
            names = ["run_code"]
        self._sandbox = sandbox
        self._toolbox = Toolbox(names, skills, max_characters)

    def declarations(self, api: Api) -> list[Any]:
        """The value for a request's `tools`. `openai` is the Responses API."""
        return dialect(api).declare(list(self._toolbox.tools.values()))

    def call(self, name: str, arguments: object = None) -> ToolResult:
        """Run a tool with arguments given as a mapping or as JSON text.

        Bad arguments and failures, a lost sandbox among them, are results and never raise.
        """
        return block(self._toolbox.run, self._sandbox, self._toolbox.parse(name, arguments))

    async def acall(self, name: str, arguments: object = None) -> ToolResult:
        """The async twin of `call`."""
        return await self._toolbox.run(self._sandbox, self._toolbox.parse(name, arguments))

    def dispatch(self, api: Api, call: object) -> Any:
        """Answer one tool call, an SDK's object or its JSON, with what that API expects back."""
        spoken = dialect(api)
        result = self.call(field(call, spoken.name), field(call, spoken.arguments))
        return spoken.answer(call, result)

    async def adispatch(self, api: Api, call: object) -> Any:
        """The async twin of `dispatch`."""
        spoken = dialect(api)
        result = await self.acall(field(call, spoken.name), field(call, spoken.arguments))
        return spoken.answer(call, result)
