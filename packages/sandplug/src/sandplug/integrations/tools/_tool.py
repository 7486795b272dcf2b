"""What all tools share. A tool's docstring and fields are what the model is told."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from ... import Output, Sandbox, Shell
from .._blocking import like
from .._jobs import Jobs
from ._bounds import encodable


@dataclass(frozen=True)
class ToolResult:
    """`text` and `images` are for the model.

    `error` is why the call failed; a non-zero exit is no failure.
    """

    text: str
    error: Exception | None = None
    images: tuple[Output, ...] = ()


@dataclass
class Memory:
    """What the tools keep about one sandbox from call to call."""

    jobs: Jobs = field(default_factory=Jobs)
    told_hosts: set[str] = field(default_factory=set)
    knows_denials: bool = True


@dataclass(frozen=True)
class Context:
    """`room` is the number of characters for a result's content."""

    room: int
    skills: Sequence[str]
    shell: str | None
    memory: Memory

    def runner(self, sandbox: Sandbox) -> Sandbox | Shell:
        """Where commands start."""
        return sandbox if self.shell is None else like(sandbox, sandbox.shell(self.shell))


class Tool(BaseModel):
    """One call of a tool, with its arguments checked."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    tool_name: ClassVar[str]
    read_only: ClassVar[bool] = False
    runs_programs: ClassVar[bool] = False
    tolerated: ClassVar[frozenset[str]] = frozenset()
    """Arguments that models were trained to send, and that mean nothing here."""
    anthropic_type: ClassVar[str | None] = None
    """Anthropic's API declares the tool by this, without a schema."""
    openai_type: ClassVar[str | None] = None
    """The Responses API declares it by this alone."""
    grammar: ClassVar[str | None] = None
    """The tool also takes raw text as its `input`, which follows this Lark grammar."""

    async def run(self, sandbox: Sandbox, context: Context) -> str | ToolResult:
        raise NotImplementedError

    @classmethod
    def description(cls) -> str:
        return " ".join(inspect.cleandoc(cls.__doc__ or "").split())

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """A JSON Schema in the plain subset that every model API takes."""
        schema = cls.model_json_schema()
        properties = {}
        for name, given in schema["properties"].items():
            given = given.pop("anyOf", [{}])[0] | given
            properties[name] = {k: v for k, v in given.items() if k != "title" and v is not None}
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}


def _as_shown(name: object) -> object:
    return encodable(name) if isinstance(name, str) else name


def _as_stored(name: str) -> str:
    """Undoes `encodable`, so that a name which is not UTF-8 opens as it was shown."""
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), name)


PATH_HELP = "Absolute, or from the working directory."
Name = Annotated[str, BeforeValidator(_as_shown), AfterValidator(_as_stored)]
File = Annotated[
    Name,
    Field(description=f"The file. {PATH_HELP}", validation_alias=AliasChoices("path", "file_path")),
]
Folder = Annotated[Name, Field(description=f"The folder. {PATH_HELP}")]
Seconds = Annotated[
    float | None, Field(ge=0.001, le=3600, description="Seconds until it is stopped.")
]
