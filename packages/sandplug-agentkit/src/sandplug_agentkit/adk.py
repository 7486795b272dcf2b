"""A Google ADK agent that hands each turn to the agent inside an AgentKit sandbox."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Literal

from pydantic import Field, SecretStr

try:
    from fastapi.openapi.models import HTTPBearer
    from google.adk.agents import BaseAgent, InvocationContext
    from google.adk.agents.callback_context import CallbackContext
    from google.adk.auth import AuthConfig
    from google.adk.events import Event, EventActions
    from google.genai import types
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "AgentKitAgent needs Google ADK. In a checkout of sandplug, run: "
        "pip install . './packages/sandplug-agentkit[adk]'",
        name=missing.name,
    ) from missing

from sandplug import ConfigError, SandboxError, SandboxGoneError

from . import Delegate, Progress, TaskEvent, TaskResult, TaskStarted, ToolCall, ToolResult
from ._delegation.ledger import digest

__all__ = ["AgentKitAgent"]

logger = logging.getLogger("sandplug.agentkit")

_REPLACED = "The earlier sandbox is gone, with its files. This task runs in a new, empty one."
_GONE = "This session's sandbox is gone, with its files. The next message starts a new, empty one."
_KEY_PARTS = ("ACCESS_KEY", "SECRET_KEY", "SESSION_TOKEN")
_NOT_DELEGATE_FIELDS = frozenset({*BaseAgent.model_fields, "options"})


class AgentKitAgent(BaseAgent):
    """Sends the user's latest text to a sandbox, as a root agent or as a sub-agent.

    Each (app, user, session, agent name) has a sandbox of its own. Failures become error events.
    The fields are the arguments of `Delegate`, and `options` holds any others.
    """

    model_config = BaseAgent.model_config | {"hide_input_in_errors": True}

    tool_id: str | None = None
    tool_type: str | None = None
    request_timeout: float | str = 900.0
    expiry_buffer: float | str = 90.0
    ready_timeout: float | str = 120.0
    ttl: float | str = 1800.0
    on_gone: Literal["raise", "replace"] = "raise"
    prefer_internal_endpoint: bool = False
    endpoint: SecretStr | None = Field(default=None, repr=False, exclude=True)
    api_key: SecretStr | None = Field(default=None, repr=False, exclude=True)
    options: dict[str, Any] = Field(default_factory=dict, repr=False, exclude=True)

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        self._delegate({}, {})

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event, None]:
        state = ctx.session.state
        store = {name: text for name, text in state.items() if name.startswith("sandplug:")}
        turn = _Turn(self.name, ctx, store)
        key = (ctx.app_name, ctx.user_id, ctx.session.id, self.name)
        told = f"sandplug:agentkit-gone:{self.name}"  # Then the next sandbox is no surprise.
        try:
            events = self._delegate(store, state, replace=bool(store.get(told))).astream(
                _task_in(ctx),
                key=key,
                task_id=turn.task_id,
                inbound_auth=await _inbound_auth(ctx),
                metadata={"user_id": ctx.user_id, "session_id": ctx.session.id},
            )
            async with contextlib.aclosing(events):
                async for event in events:
                    store.pop(told, None)
                    yield turn.translate(event)
        except SandboxGoneError as error:
            store[told] = "yes"
            yield turn.failure(error, _GONE)
        except SandboxError as error:
            yield turn.failure(error, str(error))
        except Exception as error:
            # Its text may hold anything, and events are shown to users and models.
            logger.exception("Agent %s failed", self.name)
            yield turn.failure(error, "Delegation failed, and the task's outcome is unknown.")

    def _delegate(
        self, store: dict[str, str], state: Mapping[str, Any], *, replace: bool = False
    ) -> Delegate:
        names = AgentKitAgent.model_fields.keys() - _NOT_DELEGATE_FIELDS
        options = {name: getattr(self, name) for name in names} | self.options
        if replace:
            options["on_gone"] = "replace"
        for cloud in ("BYTEPLUS", "VOLCENGINE"):
            keys = [state.get(f"{cloud}_{part}") for part in _KEY_PARTS]
            if keys[0] or keys[1]:
                options["credentials"] = keys.copy
                break
        return Delegate(store=store, **options)


class _Turn:
    """Makes ADK events. Changes to the store ride on them, which is how ADK saves state."""

    def __init__(self, author: str, ctx: InvocationContext, store: dict[str, str]) -> None:
        self._author = author
        self._ctx = ctx
        self._store = store
        self._saved = dict(store)
        # A loop runs an agent again in one invocation. A resumed invocation repeats a turn.
        finished = sum(
            (event.invocation_id, event.author) == (ctx.invocation_id, author)
            and (event.custom_metadata or {}).get("sandplug") == "finished"
            for event in ctx.session.events
        )
        self.task_id = f"{ctx.invocation_id}/{finished}"

    def translate(self, event: TaskEvent) -> Event:
        match event:
            case TaskStarted(replaced=replaced):
                return self._event(types.Part(text=_REPLACED) if replaced else None)
            case Progress(text=text, kind=kind):
                return self._event(types.Part(text=text, thought=kind != "message"), partial=True)
            case ToolCall(arguments=arguments):
                call = types.FunctionCall(**self._naming(event), args=dict(arguments))
                return self._event(types.Part(function_call=call))
            case ToolResult(output=output):
                response = types.FunctionResponse(**self._naming(event), response=dict(output))
                return self._event(types.Part(function_response=response))
            case TaskResult(text=text):
                part = types.Part(text=text or "The task is done.")
                return self._event(part, custom_metadata={"sandplug": "finished"})

    def failure(self, error: Exception, message: str) -> Event:
        return self._event(
            types.Part(text=message),
            error_code=type(error).__name__,
            error_message=message,
            custom_metadata={"sandplug": "finished"},
        )

    def _naming(self, event: ToolCall | ToolResult) -> dict[str, Any]:
        """Remote ids repeat from task to task, and models allow few characters in a name."""
        return {
            "id": f"remote_{digest(self._author, self.task_id, event.id)[:24]}",
            "name": re.sub(r"[^A-Za-z0-9_]", "_", event.name)[:64] or "tool",
        }

    def _event(self, part: types.Part | None, *, partial: bool = False, **fields: Any) -> Event:
        changes: dict[str, Any] = {}
        if not partial:  # ADK does not save partial events.
            now = dict.fromkeys(self._saved, "") | self._store
            changes = {name: text for name, text in now.items() if text != self._saved.get(name)}
            self._saved = now
        role = "user" if part and part.function_response else "model"
        return Event(
            author=self._author,
            invocation_id=self._ctx.invocation_id,
            branch=self._ctx.branch,
            content=part and types.Content(role=role, parts=[part]),
            partial=partial or None,
            actions=EventActions(state_delta=changes),
            **fields,
        )


def _task_in(ctx: InvocationContext) -> str:
    parts = ctx.user_content.parts if ctx.user_content else None
    if not (task := "\n".join(part.text for part in parts or () if part.text)).strip():
        raise ConfigError("The sandbox's agent takes only text, and the user's message has none.")
    return task


async def _inbound_auth(ctx: InvocationContext) -> str | None:
    """The end user's token, which VeADK's servers file under `inbound_auth`."""
    if not ctx.credential_service:
        return None
    config = AuthConfig(auth_scheme=HTTPBearer(), credential_key="inbound_auth")
    found = await ctx.credential_service.load_credential(config, CallbackContext(ctx))
    if not found:
        return None
    bearer = found.http.credentials.token if found.http else None
    return found.api_key or bearer or (found.oauth2.access_token if found.oauth2 else None)
