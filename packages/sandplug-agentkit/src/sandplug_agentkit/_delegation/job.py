"""One task, from finding its sandbox to its end. It runs on our own loop."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import anyio

from sandplug import (
    ConfigError,
    OutcomeUnknownError,
    ProviderError,
    Sandbox,
    SandboxBusyError,
    SandboxError,
    SandboxGoneError,
    UnsupportedError,
)

from .._connection import EndpointConnection
from .._loop import ShieldedCall, in_thread
from .._session import Session
from .a2a import A2AAgent
from .agent import Assignment, Emit, RemoteAgent
from .budget import Budget
from .events import TaskResult, TaskStarted
from .ledger import Ledger, digest
from .worker import CodexWorker

logger = logging.getLogger("sandplug.agentkit")

_AGENTS: Mapping[str, type[RemoteAgent]] = {
    "skill": A2AAgent,
    "skillenv": A2AAgent,
    "codeenv": CodexWorker,
}
_NAMING_SECONDS = 5.0
_STOPPING_SECONDS = 25.0
_busy: set[tuple[str, str]] = set()


def agent_for(tool_type: str | None) -> type[RemoteAgent]:
    if not tool_type:
        raise ConfigError("With an endpoint there is no Tool to ask: pass tool_type.")
    if tool_type.strip().lower() not in _AGENTS:
        raise UnsupportedError(
            f"A Tool of type {tool_type} has no agent to delegate to. Use a Skill or CodeEnv Tool, "
            "or pass one of those as tool_type if its image is compatible."
        )
    return _AGENTS[tool_type.strip().lower()]


def connection_of(sandbox: Sandbox) -> EndpointConnection:
    connection: EndpointConnection = sandbox.native._connection
    if connection.closed:
        raise SandboxGoneError(f"This handle on sandbox {sandbox.id} is closed.")
    return connection


@contextlib.contextmanager
def exclusively(sandbox_id: str, conversation: str) -> Iterator[None]:
    """For sandboxes that no lease guards."""
    if (sandbox_id, conversation) in _busy:
        raise SandboxBusyError("Another task of this session is running. Wait for its end.")
    _busy.add((sandbox_id, conversation))
    try:
        yield
    finally:
        _busy.discard((sandbox_id, conversation))


@dataclass(frozen=True, kw_only=True)
class Job:
    """`borrows` means that the sandbox is the caller's or an endpoint's, so it may hold work."""

    text: str
    task_id: str
    conversation: str
    inbound_auth: str
    metadata: Mapping[str, str]
    budget: Budget
    borrows: bool

    async def run(
        self, sandbox: Sandbox, kind: type[RemoteAgent], ledger: Ledger, emit: Emit
    ) -> TaskResult:
        connection, mark = connection_of(sandbox), digest(self.task_id)[:16]
        if mark in ledger.tasks:
            raise OutcomeUnknownError(
                "A task with this task_id was submitted before, and is not submitted again."
            )
        agent = kind(connection.gateway, self._assignment(sandbox.id), emit)
        await connection.gateway.when_ready(agent.check, self.budget.ready_timeout)

        replaced = ledger.sandbox not in (None, sandbox.id)
        agent.context_id = ledger.context = None if replaced else ledger.context
        ledger.sandbox = sandbox.id
        ledger.tasks.append(mark)
        ledger.save()
        submitted = False
        try:
            await emit(TaskStarted(sandbox.id, sandbox.is_new and not self.borrows, replaced))
            if connection.session:
                await in_thread(functools.partial(self._secure_time, connection.session))
            submitted = True
            return TaskResult(agent.clean(await self._supervise(agent, sandbox.id)))
        finally:
            ledger.context = agent.context_id
            if agent.refused or not submitted:
                ledger.tasks.remove(mark)
            ledger.save()

    def _assignment(self, sandbox_id: str) -> Assignment:
        conversation = digest(self.conversation, sandbox_id)
        return Assignment(
            text=self.text,
            id=digest(conversation, self.task_id),
            conversation=conversation,
            inbound_auth=self.inbound_auth,
            metadata={"user_id": conversation, "session_id": conversation, **self.metadata},
        )

    def _secure_time(self, session: Session) -> None:
        """A lease only tries to extend. A task must not start unless it has the time to end."""
        needed, refusal = self.budget.needed, None
        if session.seconds_left() > needed:
            return
        try:
            session.extend(self.budget.ttl)
        except ProviderError as error:
            refusal = error
        if (left := session.seconds_left()) <= needed:
            raise ProviderError(
                f"Sandbox {session.id} has {left:.0f} s left and cannot be extended, but a task "
                f"needs {needed:.0f} s. Nothing was submitted. Lower request_timeout, or copy out "
                "its files and start a new sandbox."
            ) from refusal

    async def _supervise(self, agent: RemoteAgent, sandbox_id: str) -> str:
        errand = ShieldedCall(functools.partial(_perform, agent))
        cause, what = None, f"The task did not end within {self.budget.request_timeout:g} s."
        try:
            with anyio.move_on_after(self.budget.request_timeout):
                await errand.await_end()
                return errand.result()
        except Exception as error:
            if agent.ended or agent.refused or isinstance(error, SandboxGoneError):
                raise
            reason = str(error) if isinstance(error, SandboxError) else "its reply is malformed"
            cause, what = error, f"Contact with the task was lost: {reason.rstrip('.')}."
        except BaseException:
            ending = await _stop(agent, errand)
            logger.warning("A task in sandbox %s was abandoned. %s", sandbox_id, ending)
            raise
        raise OutcomeUnknownError(f"{what} {await _stop(agent, errand)}") from cause


async def _perform(agent: RemoteAgent) -> str:
    try:
        return await agent.perform()
    finally:
        agent.identified.set()


async def _stop(agent: RemoteAgent, errand: ShieldedCall[str]) -> str:
    """Try to stop the task, and say how that went."""
    # A task that is on its way can be stopped only once the agent has named it.
    with anyio.move_on_after(_NAMING_SECONDS, shield=True):
        await agent.identified.wait()
    errand.cancel()
    asked = False
    with anyio.move_on_after(_STOPPING_SECONDS, shield=True):
        await errand.await_end()
        for pause in (0.2, 1, 0):
            try:
                asked = not (agent.ended or agent.refused) and await agent.stop()
                break
            except Exception as error:
                logger.debug("Could not stop a task: %r", error)
                await anyio.sleep(pause)
    return (
        f"{'It was asked to stop' if asked else 'It could not be stopped'}, and its outcome is "
        "unknown: check the sandbox before sending it again."
    )
