"""How each model API spells a declaration, a call and its result. No SDK is imported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ... import ConfigError
from ._calling import ToolResult
from ._definitions import Tool

Api = Literal["anthropic", "gemini", "openai", "openai-chat"]
Json = dict[str, Any]


@dataclass(frozen=True)
class Dialect:
    """`name` and `arguments` are the dotted paths of these in a call."""

    declare: Callable[[list[type[Tool]]], list[Json]]
    name: str
    arguments: str
    answer: Callable[[object, ToolResult], Json]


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


def _answer_anthropic(call: object, result: ToolResult) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": field(call, "id"),
        "content": result.text,
        "is_error": result.error is not None,
    }


def _answer_gemini(call: object, result: ToolResult) -> Json:
    identity = {key: value for key in ("id", "name") if (value := field(call, key))}
    return {"function_response": {**identity, "response": gemini_response(result)}}


def _answer_openai(call: object, result: ToolResult) -> Json:
    call_id = field(call, "call_id")
    return {"type": "function_call_output", "call_id": call_id, "output": result.text}


def _answer_openai_chat(call: object, result: ToolResult) -> Json:
    return {"role": "tool", "tool_call_id": field(call, "id"), "content": result.text}


def _declare_anthropic(tools: list[type[Tool]]) -> list[Json]:
    return [declaration(tool, "input_schema") for tool in tools]


def _declare_gemini(tools: list[type[Tool]]) -> list[Json]:
    functions = [declaration(tool, "parameters_json_schema") for tool in tools]
    return [{"function_declarations": functions}]


def _declare_openai(tools: list[type[Tool]]) -> list[Json]:
    # Strict mode would make every argument required.
    return [{"type": "function", **declaration(t, "parameters"), "strict": False} for t in tools]


def _declare_openai_chat(tools: list[type[Tool]]) -> list[Json]:
    return [{"type": "function", "function": declaration(tool, "parameters")} for tool in tools]


_DIALECTS = {
    "anthropic": Dialect(_declare_anthropic, "name", "input", _answer_anthropic),
    "gemini": Dialect(_declare_gemini, "name", "args", _answer_gemini),
    "openai": Dialect(_declare_openai, "name", "arguments", _answer_openai),
    "openai-chat": Dialect(
        _declare_openai_chat, "function.name", "function.arguments", _answer_openai_chat
    ),
}


def dialect(api: Api) -> Dialect:
    if api not in _DIALECTS:
        raise ConfigError(f"There is no API {api!r}. Choose one of: {', '.join(_DIALECTS)}.")
    return _DIALECTS[api]
