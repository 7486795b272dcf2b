"""A sandbox as tools for the Anthropic, Gemini and OpenAI APIs. It needs none of their SDKs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ... import ConfigError, Output, Sandbox
from .._blocking import block
from . import _instructions
from ._calling import MAX_CHARACTERS, Toolbox
from ._catalogue import Preset
from ._dialects import Api, dialect
from ._tool import ToolResult

__all__ = ["SandboxTools", "ToolResult"]

_NO_IMAGES = "[This API cannot show you images here.]"


class SandboxTools:
    """Declares tools to a model and answers its calls. The sandbox stays the caller's to close.

    Args:
        names: The tools to offer, from any set. By default the preset's; else `bash`, `read`,
            `write`, `edit`, `ls`, `glob`, `grep`, `run_code` and `load_skill`; or `run_code` alone
            where the sandbox has no shell.
        preset: `claude` or `codex`, for the tools that those models are trained on.
        shell: The name of the lasting shell that commands run in. The `claude` preset's is
            `default`; otherwise each command has a new shell.
        jobs: Adds `start_job`, `check_job` and `stop_job`, for background and interactive work.
        skills: The directories that `load_skill` looks in, as for `Sandbox.list_skills`.
        max_characters: The longest result. One that is cut says how to get the rest.

    Raises:
        ConfigError: A name or preset is unknown, or an option needs a shell that is not there.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *,
        names: Iterable[str] | None = None,
        preset: Preset | None = None,
        shell: str | None = None,
        jobs: bool = False,
        skills: Sequence[str] = (),
        max_characters: int = MAX_CHARACTERS,
    ) -> None:
        if not isinstance(sandbox, Sandbox):
            raise TypeError("SandboxTools takes the `sb` of `with create_sandbox() as sb`.")
        if not sandbox.capabilities.shell:
            if preset or jobs or shell is not None:
                raise ConfigError("preset, shell and jobs need a sandbox that has a shell.")
            names = ["run_code"] if names is None else names
        self._sandbox = sandbox
        self._toolbox = Toolbox(
            names, skills, max_characters, preset=preset, shell=shell, jobs=jobs
        )

    def instructions(self) -> str:
        """For the system prompt: the working directory, the system, and the network's rules.

        This runs one command.
        """
        return block(_instructions.of_sandbox, self._sandbox)

    async def ainstructions(self) -> str:
        """The async twin of `instructions`."""
        return await _instructions.of_sandbox(self._sandbox)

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
        """Answer one tool call, an SDK's object or its JSON, with what that API expects back.

        An answer for `openai-chat` cannot hold images. `dispatch_all` sends them.
        """
        return block(self._answer, self._sandbox, api, call)

    async def adispatch(self, api: Api, call: object) -> Any:
        """The async twin of `dispatch`."""
        return await self._answer(self._sandbox, api, call)

    def dispatch_all(self, api: Api, calls: Iterable[object]) -> list[Any]:
        """Answer a reply's calls in turn. For `openai-chat`, a user message with images follows."""
        return block(self._answer_all, self._sandbox, api, calls)

    async def adispatch_all(self, api: Api, calls: Iterable[object]) -> list[Any]:
        """The async twin of `dispatch_all`."""
        return await self._answer_all(self._sandbox, api, calls)

    async def _answer(self, sandbox: Sandbox, api: Api, call: object) -> Any:
        spoken = dialect(api)
        result = await self._toolbox.run(sandbox, self._toolbox.parse(*spoken.read(call)))
        if result.images and spoken.follow_up:
            result = self._toolbox.result(f"{result.text}\n{_NO_IMAGES}")
        return spoken.answer(call, result)

    async def _answer_all(self, sandbox: Sandbox, api: Api, calls: Iterable[object]) -> list[Any]:
        spoken, answers = dialect(api), []
        images: list[Output] = []
        for call in calls:
            result = await self._toolbox.run(sandbox, self._toolbox.parse(*spoken.read(call)))
            answers.append(spoken.answer(call, result))
            images += result.images
        if images and spoken.follow_up:
            answers.append(spoken.follow_up(images))
        return answers
