"""sandplug's tools as an ADK toolset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.models.llm_request import LlmRequest
from google.adk.sessions import Session
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset, ToolPredicate
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from ... import SandboxError
from ..tools._calling import MAX_CHARACTERS, Toolbox
from ..tools._catalogue import Preset
from ..tools._dialects import gemini_response
from ..tools._tool import Tool, ToolResult
from ._binding import REPLACED, Binding, key_of


class SandplugToolset(BaseToolset):
    """Commands, files, code and skills in a sandbox for each session.

    The sandbox is made at its first use, and ended by `release` or its `ttl`.

    Args:
        spec: A config string, as for `Sessions`.
        names: As for `SandboxTools`, like `preset`, `shell`, `jobs` and `max_characters`. A job
            is known only to the process that started it.
        skills: Directories in the sandbox. Their skills are listed in the model's instructions,
            so the sandbox starts before the first request. `[]` lists its default skills.
        **options: As for `Sessions`.
    """

    def __init__(
        self,
        spec: str | None = None,
        *,
        names: Iterable[str] | None = None,
        preset: Preset | None = None,
        shell: str | None = None,
        jobs: bool = False,
        skills: Sequence[str] = (),
        max_characters: int = MAX_CHARACTERS,
        tool_filter: ToolPredicate | list[str] | None = None,
        tool_name_prefix: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tool_filter=tool_filter, tool_name_prefix=tool_name_prefix)
        self._binding = Binding(spec, options)
        self._toolbox = Toolbox(
            names, skills, max_characters, preset=preset, shell=shell, jobs=jobs
        )
        self._instructions = self._binding.instructions()
        # An empty list asks for the default skills, where the default argument asks for none.
        self._lists_skills = skills not in (None, ()) and "load_skill" in self._toolbox.tools

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        tools = (_Tool(self, definition) for definition in self._toolbox.tools.values())
        return [tool for tool in tools if self._is_tool_selected(tool, readonly_context)]

    async def process_llm_request(
        self, *, tool_context: ToolContext, llm_request: LlmRequest
    ) -> None:
        llm_request.append_instructions([self._instructions])
        if not self._lists_skills:
            return
        # ADK drops `temp:` entries after each turn, so the sandbox is asked once a turn.
        slot = f"temp:sandplug-skills-{id(self)}"
        if slot not in tool_context.state:
            session = tool_context.session
            listing = await self._call("load_skill", {}, session, dict(session.state))
            tool_context.state[slot] = listing.text
        loader = "_".join(filter(None, [self.tool_name_prefix, "load_skill"]))
        advice = f"Before a task that one of these skills covers, call {loader} with its name."
        llm_request.append_instructions([f"{advice}\n{tool_context.state[slot]}"])

    async def release(self, session: Session) -> None:
        """Destroy this session's sandbox."""
        await self._binding.end(key_of(session), session.state)

    async def _call(self, name: str, arguments: object, session: Session, state: Any) -> ToolResult:
        call = self._toolbox.parse(name, arguments)
        if isinstance(call, ToolResult):
            return call
        try:
            async with self._binding.alease(key_of(session), state) as (sandbox, replaced):
                result = await self._toolbox.run(sandbox, call)
        except SandboxError as error:
            return self._toolbox.failure(error)
        text = f"{REPLACED}\n{result.text}" if replaced else result.text
        return self._toolbox.result(text, result.error, result.images)


class _Tool(BaseTool):
    def __init__(self, toolset: SandplugToolset, definition: type[Tool]) -> None:
        super().__init__(name=definition.tool_name, description=definition.description())
        self._toolset, self._definition = toolset, definition

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name,
            description=self.description,
            parameters_json_schema=self._definition.parameters(),
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        name, session, state = self._definition.tool_name, tool_context.session, tool_context.state
        result = await self._toolset._call(name, args, session, state)
        response = gemini_response(result)
        if result.images:  # ADK moves these into the response's parts.
            response["images"] = [
                types.Part.from_bytes(data=image.data, mime_type=image.mime)
                for image in result.images
            ]
        return response
