"""The class that users hold. It loads httpx with the first task."""

from __future__ import annotations

import collections
import contextlib
import functools
import uuid
from collections.abc import AsyncGenerator, Generator, Mapping, MutableMapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, Unpack

from pydantic import SecretStr

from sandplug import ConfigError, Sandbox, Sessions, UnsupportedError, create_sandbox

from .._options import AgentKitOptions, check_endpoint, header_value
from . import ledger
from .budget import Budget
from .events import TaskEvent, TaskResult

if TYPE_CHECKING:
    from .agent import Emit, RemoteAgent
    from .feed import Produce
    from .job import Job

Seconds = float | str


class Lease(AbstractContextManager[Sandbox], AbstractAsyncContextManager[Sandbox], Protocol):
    """What `Sessions.lease` returns."""


class TaskOptions(TypedDict, total=False):
    key: str | Sequence[str] | None
    sandbox: Sandbox | None
    task_id: str | None
    inbound_auth: str | None
    metadata: Mapping[str, str] | None


class Delegate:
    """Sends text tasks to the agent inside a `Skill` or `CodeEnv` sandbox.

    Making one sends no request, and it holds no resources.

    Args:
        request_timeout: How long a task may run.
        expiry_buffer: How long the sandbox must outlive that.
        ready_timeout: How long the sandbox, and then its agent, may each take to start.
        ttl: How long a sandbox lives from the start of its latest task. It is raised to
            cover the other three.
        namespace: As for `Sessions`.
        store: As for `Sessions`. It also keeps what continues a conversation.
        on_gone: As for `Sessions`. `TaskStarted.replaced` reports a replacement.
        **options: Those of the `agentkit` provider, and `setup_script_path`.
    """

    def __init__(
        self,
        *,
        request_timeout: Seconds = 900,
        expiry_buffer: Seconds = 90,
        ready_timeout: Seconds = 120,
        ttl: Seconds = 1800,
        namespace: str = "default",
        store: MutableMapping[str, str] | None = None,
        on_gone: Literal["raise", "replace"] = "raise",
        **options: Any,
    ) -> None:
        self._budget = budget = Budget.of(request_timeout, expiry_buffer, ready_timeout, ttl)
        self._namespace = namespace
        self._store: MutableMapping[str, str] = {} if store is None else store
        self._tool_type: str | None = options.get("tool_type")
        self._endpoint = _checked_endpoint(options.pop("endpoint", None), self._tool_type)
        self._options = {"require_shell": False, "ready_timeout": budget.ready_timeout, **options}
        self._options |= {"endpoint": self._endpoint} if self._endpoint else {"ttl": budget.ttl}
        of_sessions: dict[str, Any] = {**self._options, "endpoint": None}
        self._sessions = Sessions(
            "agentkit",
            namespace=namespace,
            store=self._store,
            on_gone=on_gone,
            **of_sessions,
        )

    def __repr__(self) -> str:
        return f"<Delegate {self._namespace!r}>"

    def stream(self, task: str, **options: Unpack[TaskOptions]) -> Generator[TaskEvent, None, None]:
        """The task's events, from `TaskStarted` to `TaskResult`. Leaving early stops the task.

        With neither `key` nor `sandbox`, a sandbox is made for this task and destroyed after it.

        Args:
            task: What the agent is to do.
            **options: `key` (strings that name a conversation, which keeps its sandbox between
                tasks), `sandbox` (an open one to use instead), `task_id` (a task is never
                submitted twice under one id and key), `inbound_auth` (the end user's token) and
                `metadata` (for an A2A agent).

        Raises:
            TaskFailedError: The agent ended the task without success.
            OutcomeUnknownError: It timed out, or contact was lost. It was not submitted twice.
            SandboxBusyError: Another task of this key is running.
            SandboxGoneError: The sandbox has vanished. `end` lets the key start afresh.
            UnsupportedError: The Tool or its image has no compatible agent.
        """
        from .feed import Feed

        yield from Feed(self._plan(task, **options)).events()

    async def astream(
        self, task: str, **options: Unpack[TaskOptions]
    ) -> AsyncGenerator[TaskEvent, None]:
        """The async twin of `stream`. To leave early, wrap it in `contextlib.aclosing`."""
        from .feed import Feed

        async with contextlib.aclosing(Feed(self._plan(task, **options)).aevents()) as events:
            async for event in events:
                yield event

    def run(self, task: str, **options: Unpack[TaskOptions]) -> TaskResult:
        """As `stream`, for callers that want only the result."""
        with contextlib.closing(self.stream(task, **options)) as events:
            (result,) = collections.deque(events, maxlen=1)
        assert isinstance(result, TaskResult)
        return result

    async def arun(self, task: str, **options: Unpack[TaskOptions]) -> TaskResult:
        """The async twin of `run`."""
        async with contextlib.aclosing(self.astream(task, **options)) as events:
            async for event in events:
                result = event
        assert isinstance(result, TaskResult)
        return result

    def lease(self, *key: str) -> Lease:
        """The key's sandbox between tasks, for `with` or `async with`: see `Sessions.lease`."""
        if self._endpoint:
            return create_sandbox("agentkit", **self._options)
        return self._sessions.lease(*key)

    def end(self, *key: str) -> None:
        """Destroy the key's sandbox, unless it is an `endpoint`, and forget its tasks."""
        if not self._endpoint:
            self._sessions.end(*key)
        ledger.forget(self._store, ledger.digest(self._namespace, *key))

    async def aend(self, *key: str) -> None:
        """The async twin of `end`."""
        if not self._endpoint:
            await self._sessions.aend(*key)
        ledger.forget(self._store, ledger.digest(self._namespace, *key))

    def _plan(
        self,
        task: str,
        *,
        key: str | Sequence[str] | None = None,
        sandbox: Sandbox | None = None,
        task_id: str | None = None,
        inbound_auth: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Produce:
        from .job import Job

        parts = _checked_key(key)
        if sandbox is not None and getattr(sandbox, "provider", None) != "agentkit":
            raise ConfigError("sandbox must be an open Sandbox of the agentkit provider.")
        if task_id is not None and not (parts or sandbox):
            raise ConfigError("A task_id is remembered for a key or a sandbox. Pass one of them.")
        name = parts or (sandbox.id if sandbox else uuid.uuid4().hex,)
        job = Job(
            text=_checked_text(task),
            task_id=uuid.uuid4().hex if task_id is None else str(task_id),
            conversation=ledger.digest(self._namespace, *name),
            inbound_auth=header_value(inbound_auth or "", "inbound_auth"),
            metadata={str(label): str(text) for label, text in (metadata or {}).items()},
            budget=self._budget,
            borrows=bool(sandbox or self._endpoint),
        )
        return functools.partial(self._produce, job, parts, sandbox)

    async def _produce(
        self, job: Job, key: tuple[str, ...], given: Sandbox | None, emit: Emit
    ) -> TaskResult:
        from .._loop import in_thread
        from .job import exclusively

        kind = await in_thread(functools.partial(self._discover, given))
        fresh = self.lease(*key) if key else create_sandbox("agentkit", **self._options)
        async with contextlib.nullcontext(given) if given else fresh as sandbox:
            with exclusively(sandbox.id, job.conversation):
                entry = ledger.Ledger(self._store if key or given else {}, job.conversation)
                try:
                    return await job.run(sandbox, kind, entry, emit)
                except UnsupportedError:
                    if key and sandbox.is_new and not job.borrows:  # It is billed, and of no use.
                        await self.aend(*key)
                    raise

    def _discover(self, given: Sandbox | None) -> type[RemoteAgent]:
        """It comes first, so that no sandbox is made of a Tool that has no agent."""
        from .._tool import Tool
        from .job import agent_for, connection_of

        if given:
            return agent_for(self._options.get("tool_type") or connection_of(given).tool_type())
        if not self._tool_type:
            names = AgentKitOptions.connection_options
            known = {name: value for name, value in self._options.items() if name in names}
            options = {name: value for name, value in known.items() if value is not None}
            with contextlib.closing(Tool(AgentKitOptions(**options)).control) as control:
                self._tool_type = control.tool_type()
        return agent_for(self._tool_type)


def _checked_endpoint(endpoint: str | SecretStr | None, tool_type: str | None) -> SecretStr | None:
    if endpoint is None:
        return None
    if not tool_type:
        raise ConfigError("With an endpoint there is no Tool to ask: pass tool_type.")
    url = endpoint.get_secret_value() if isinstance(endpoint, SecretStr) else str(endpoint)
    try:
        return SecretStr(check_endpoint(url.strip()))
    except ValueError as error:
        raise ConfigError(f"Bad endpoint: {error}.") from None


def _checked_key(key: str | Sequence[str] | None) -> tuple[str, ...]:
    if key is None:
        return ()
    parts = tuple(key) if isinstance(key, tuple | list) else (key,)
    texts = tuple(part for part in parts if isinstance(part, str))
    if not any(texts) or texts != parts:
        raise ConfigError("A key is a string or a tuple of strings, and is not empty.")
    return texts


def _checked_text(task: str) -> str:
    if not isinstance(task, str) or not task.strip():
        raise ConfigError("A task is text, and is not empty.")
    try:
        task.encode()
    except UnicodeEncodeError as error:
        raise ConfigError(f"The task has a lone surrogate at position {error.start}.") from None
    return task
