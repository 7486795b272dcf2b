"""How each model API spells a declaration, a call and its result. No SDK is imported."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ... import ConfigError, Output
from ._responses import Outcome, Shell, ShellResult
from ._tool import Tool, ToolResult

Api = Literal["anthropic", "gemini", "openai", "openai-chat"]
Json = dict[str, Any]


@dataclass(frozen=True)
class Dialect:
    """How one API spells things.

    Attributes:
        read: Gives a call's name and arguments.
        follow_up: The message that carries images, where an answer cannot.
    """

    declare: Callable[[list[type[Tool]]], list[Json]]
    read: Callable[[object], tuple[Any, Any]]
    answer: Callable[[object, ToolResult], Json]
    follow_up: Callable[[list[Output]], Json] | None = None


def field(call: object, path: str) -> Any:
    """A call may be an SDK's object or plain JSON."""
    for name in path.split("."):
        call = call.get(name) if isinstance(call, Mapping) else getattr(call, name, None)
    return call


def declaration(tool: type[Tool], schema_key: str) -> Json:
    return {
        "name": tool.tool_name,
        "description": tool.description(),
        schema_key: tool.parameters(),
    }


def gemini_response(result: ToolResult) -> Json:
    return {"error" if result.error else "output": result.text}


def in_base64(image: Output) -> str:
    return base64.b64encode(image.data).decode()


def _data_url(image: Output) -> str:
    return f"data:{image.mime};base64,{in_base64(image)}"


def _reader(name: str, arguments: str) -> Callable[[object], tuple[Any, Any]]:
    return lambda call: (field(call, name), field(call, arguments))


def _read_openai(call: object) -> tuple[Any, Any]:
    kind = field(call, "type")
    if kind == "apply_patch_call":
        return "apply_patch", {"input": _as_patch(field(call, "operation"))}
    if kind == "shell_call":
        return "shell", {name: field(call, f"action.{name}") for name in Shell.model_fields}
    return field(call, "name"), field(call, "input" if kind == "custom_tool_call" else "arguments")


def _as_patch(operation: object) -> str:
    """The API's built-in tool sends one file's part of a patch, without its heading."""
    verbs = {"create_file": "Add", "update_file": "Update", "delete_file": "Delete"}
    heading = f"*** {verbs.get(str(field(operation, 'type')))} File: {field(operation, 'path')}"
    diff = str(field(operation, "diff") or "").removesuffix("\n")
    return "\n".join(filter(None, ["*** Begin Patch", heading, diff, "*** End Patch"]))


def _answer_anthropic(call: object, result: ToolResult) -> Json:
    images = [
        {
            "type": "image",
            "source": {"type": "base64", "media_type": image.mime, "data": in_base64(image)},
        }
        for image in result.images
    ]
    return {
        "type": "tool_result",
        "tool_use_id": field(call, "id"),
        "content": [{"type": "text", "text": result.text}, *images] if images else result.text,
        "is_error": result.error is not None,
    }


def _answer_gemini(call: object, result: ToolResult) -> Json:
    answer = {key: value for key in ("id", "name") if (value := field(call, key))}
    answer["response"] = gemini_response(result)
    if result.images:
        answer["parts"] = [
            {"inline_data": {"mime_type": image.mime, "data": image.data}}
            for image in result.images
        ]
    return {"function_response": answer}


def _answer_openai(call: object, result: ToolResult) -> Json:
    kind, answer = field(call, "type"), {"call_id": field(call, "call_id")}
    if kind == "apply_patch_call":
        status = "failed" if result.error else "completed"
        return {
            "type": "apply_patch_call_output",
            **answer,
            "status": status,
            "output": result.text,
        }
    if kind == "shell_call":
        failure = [Outcome("", result.text, 1)]
        outcomes = result.outcomes if isinstance(result, ShellResult) else failure
        return {
            "type": "shell_call_output",
            **answer,
            "max_output_length": field(call, "action.max_output_length"),
            "output": [each.as_json() for each in outcomes],
        }
    images = [
        {"type": "input_image", "image_url": _data_url(image), "detail": "auto"}
        for image in result.images
    ]
    return {
        "type": "custom_tool_call_output" if kind == "custom_tool_call" else "function_call_output",
        **answer,
        "output": [{"type": "input_text", "text": result.text}, *images] if images else result.text,
    }


def _answer_openai_chat(call: object, result: ToolResult) -> Json:
    return {"role": "tool", "tool_call_id": field(call, "id"), "content": result.text}


def _follow_up_openai_chat(images: list[Output]) -> Json:
    parts = [{"type": "image_url", "image_url": {"url": _data_url(image)}} for image in images]
    heading = {"type": "text", "text": "The images of the tool results above, in order:"}
    return {"role": "user", "content": [heading, *parts]}


def _declare_anthropic(tools: list[type[Tool]]) -> list[Json]:
    return [
        {"type": tool.anthropic_type, "name": tool.tool_name}
        if tool.anthropic_type
        else declaration(tool, "input_schema")
        for tool in tools
    ]


def _declare_gemini(tools: list[type[Tool]]) -> list[Json]:
    functions = [declaration(tool, "parameters_json_schema") for tool in tools]
    return [{"function_declarations": functions}]


def _declare_openai(tools: list[type[Tool]]) -> list[Json]:
    return [_openai_tool(tool) for tool in tools]


def _openai_tool(tool: type[Tool]) -> Json:
    if tool.openai_type:
        return {"type": tool.openai_type}
    if not tool.grammar:  # Strict mode would make every argument required.
        return {"type": "function", **declaration(tool, "parameters"), "strict": False}
    return {
        "type": "custom",
        "name": tool.tool_name,
        "description": tool.description(),
        "format": {"type": "grammar", "syntax": "lark", "definition": tool.grammar},
    }


def _declare_openai_chat(tools: list[type[Tool]]) -> list[Json]:
    return [{"type": "function", "function": declaration(tool, "parameters")} for tool in tools]


_DIALECTS = {
    "anthropic": Dialect(_declare_anthropic, _reader("name", "input"), _answer_anthropic),
    "gemini": Dialect(_declare_gemini, _reader("name", "args"), _answer_gemini),
    "openai": Dialect(_declare_openai, _read_openai, _answer_openai),
    "openai-chat": Dialect(
        _declare_openai_chat,
        _reader("function.name", "function.arguments"),
        _answer_openai_chat,
        _follow_up_openai_chat,
    ),
}


def dialect(api: Api) -> Dialect:
    if api not in _DIALECTS:
        raise ConfigError(f"There is no API {api!r}. Choose one of: {', '.join(_DIALECTS)}.")
    return _DIALECTS[api]
