"""Creating sandboxes and attaching to them."""

from __future__ import annotations

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from .._concurrency.drivers import ASYNC, BLOCKING, Driver, drive
from .._config.spec import Target, resolve
from .._errors import ConfigError, SandboxError, SandboxGoneError
from .._ops import abilities, settings
from .._ops.arguments import StrPath
from .._ops.commands import running
from .._provider.base import Provider
from .._provider.capabilities import Capabilities
from .._sandbox import Sandbox, SandboxContext
from .._telemetry import Subject, observe
from .._wire.runtime import Runtime
from .._wire.state import SandboxState
from . import forks, marks, ownership
from .ownership import Ownership

logger = logging.getLogger("sandplug")


def create_sandbox(
    spec: str | None = None,
    *,
    setup_script_path: StrPath | None = None,
    keep: bool = False,
    **options: Any,
) -> SandboxContext:
    """A sandbox for the length of a `with` or `async with` block. Nothing happens until then.

    Leaving the block destroys a sandbox that it created, also after an error, Ctrl-C or
    cancellation. With `keep`, or when the spec holds an id, it only disconnects.

    Args:
        spec: `name`, `name?key=value` or `name://[id][?key=value&...]`. `None` means
            `$SANDPLUG_SANDBOX`, or else `local`.
        setup_script_path: A script of the caller's that runs first, for at most 5 minutes.
        keep: Let the sandbox live on until its `ttl`. `sb.uri` attaches to it again.
        **options: These override the spec's.

    Raises:
        ConfigError: The spec, an option or the script's path is wrong. Nothing was created.
        SetupError: The script failed. A sandbox that was created for it is destroyed.
    """
    return SandboxContext(functools.partial(_open_spec, spec, setup_script_path, keep, options))


def open_sandbox(
    spec: str | None = None,
    *,
    setup_script_path: StrPath | None = None,
    keep: bool = False,
    **options: Any,
) -> Sandbox:
    """As `create_sandbox`, for callers that cannot use `with`. Call `close()` when done."""
    return drive(_open_spec(spec, setup_script_path, keep, options, BLOCKING))


async def aopen_sandbox(
    spec: str | None = None,
    *,
    setup_script_path: StrPath | None = None,
    keep: bool = False,
    **options: Any,
) -> Sandbox:
    """The async twin of `open_sandbox`."""
    return await _open_spec(spec, setup_script_path, keep, options, ASYNC)


async def _open_spec(
    spec: str | None, script: StrPath | None, keep: bool, options: dict[str, Any], driver: Driver
) -> Sandbox:
    if isinstance(keep, str):  # "false" would count as true, and leave a billed sandbox.
        raise ConfigError("keep must be True or False, not text.")
    # Loading a plugin imports code, which an event loop should not wait for.
    target = await driver.call(functools.partial(resolve, spec, options))
    if script is None:
        return await open_target(driver, target, keep=keep)
    from .._ops.commands.setup import SetupScript

    setup = SetupScript.load(script)

    async def prepare(sandbox: Sandbox) -> None:
        await setup.run(sandbox._runtime(driver))

    return await open_target(driver, target, prepare=prepare, keep=keep)


def resolve_template(spec: str | None, options: dict[str, Any], user: str) -> Provider[Any]:
    """A provider that is never used itself: many sandboxes are made with its options."""
    target = resolve(spec, options)
    if target.sandbox_id:
        raise ConfigError(f"{user} creates its own sandboxes. Drop the id from the spec.")
    return target.provider


async def open_target(
    driver: Driver,
    target: Target,
    *,
    prepare: Callable[[Sandbox], Awaitable[None]] | None = None,
    keep: bool = False,
    session: str | None = None,
    namespace: str | None = None,
    parent_id: str | None = None,
) -> Sandbox:
    """A new sandbox is destroyed unless `prepare` succeeds, even one that was to be kept.

    `session` is the digest of the key that a new sandbox is bound to, which implies `keep`.
    `namespace` is that of the session that opens it.
    `parent_id` names the sandbox that the service is to copy.
    """
    provider, is_new = target.provider, target.sandbox_id is None
    if target.sandbox_id:
        acquire = functools.partial(ownership.attach, provider, target.sandbox_id)
    else:
        launch = marks.new_launch(
            provider.options.labels, keep=keep, session=session, namespace=namespace or ""
        )
        if launch.keep and not provider.capabilities.attach:
            raise ConfigError(f"The {provider.name} provider cannot find a kept sandbox again.")
        acquire = functools.partial(ownership.create, provider, launch, parent_id)

    subject = Subject(provider.name, target.sandbox_id, provider.options.labels, namespace)
    with observe("create" if is_new else "attach", subject):
        held = await driver.finish(acquire, undo=_give_up)
        try:
            subject.sandbox_id, held.subject = held.connection.id, subject
            state = SandboxState(
                held.connection,
                provider.capabilities,
                timeout=provider.options.timeout,
                workdir=held.connection.workdir,
            )
            sandbox = Sandbox(state, subject, held, is_new=is_new, open_fork=_open_fork)
            await _settle_in(sandbox._runtime(driver), held, is_new=is_new)
            if prepare:
                await prepare(sandbox)
        except BaseException:
            await driver.finish(functools.partial(_give_up, held))
            raise
    if keep or session:
        held.disown()
    return sandbox


async def _open_fork(parent: Sandbox, driver: Driver) -> Sandbox:
    assert parent._ownership
    state, template = parent._state, parent._ownership.provider
    state.check_open()
    with observe("fork", parent._subject):
        inherit = functools.partial(forks.inherited_options, template, state, parent.is_new)
        values = await driver.offload(inherit)
        if state.capabilities.native_fork:
            target = Target(forks.configure(template, values), None)
            return await open_target(driver, target, parent_id=parent.id)
        discard = functools.partial(forks.discard_snapshot, template)
        snapshot = await driver.finish(functools.partial(forks.take_snapshot, state), undo=discard)
        try:
            provider = forks.configure(template, values | {"snapshot": snapshot})
            child = await open_target(driver, Target(provider, None))
        except BaseException:
            await driver.finish(functools.partial(discard, snapshot))
            raise
    assert child._ownership
    # Not before the fork has ended: some services read from a snapshot for as long as that runs.
    child._ownership.afterwards = functools.partial(discard, snapshot)
    return child


async def renew(runtime: Runtime, ttl: float) -> None:
    """Extend where the provider can. A refusal is no reason to withhold a living sandbox."""
    if runtime.state.capabilities.extend:
        try:
            await abilities.extend(runtime, ttl)
        except SandboxGoneError:
            raise
        except (SandboxError, ConnectionError, TimeoutError) as error:
            logger.warning("Could not extend sandbox %s: %s", runtime.state.connection.id, error)


async def _settle_in(runtime: Runtime, held: Ownership, *, is_new: bool) -> None:
    """Give the state its working directory and variables, once the sandbox answers."""
    state, connection = runtime.state, held.connection
    options, seconds = held.provider.options, held.provider.ready_seconds
    if state.abilities.preparation:
        narrowed = await runtime.driver.offload(state.abilities.preparation.prepare)
        state.capabilities = narrowed if isinstance(narrowed, Capabilities) else state.capabilities
        state.workdir = connection.workdir
    if connection.paused:
        await abilities.resume(runtime)
    if not state.capabilities.shell:
        return
    if state.abilities.settings:
        state.env = dict(state.abilities.settings.env)
    elif is_new:
        state.workdir, state.env = options.workdir or connection.workdir, dict(options.env)
        record = bool(options.workdir or options.env or state.abilities.undeclared_env)
        await settings.install(runtime, seconds, record=record)
    else:
        await settings.restore(runtime, seconds)
    if is_new and options.is_common("user") and options.user:
        await settings.become(runtime, seconds, options.user, may_move=not options.workdir)
    if not is_new:
        state.env |= options.env
        if options.workdir not in (None, state.workdir):
            state.workdir = options.workdir
            await settings.install(runtime, seconds, record=False)
    running.warn_of_unexpanded_path(options.env)
    state.use_streams()


def _give_up(held: Ownership) -> None:
    """Close after a failure, which a second failure must not hide."""
    try:
        held.close()
    except Exception as error:
        logger.warning("Sandbox %s is left to its ttl: %s", held.connection.id, error)
