"""Creating sandboxes and attaching to them."""

from __future__ import annotations

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from . import _marks, _ownership
from ._drivers import ASYNC, BLOCKING, Driver, drive
from ._errors import ConfigError, SandboxError, SandboxGoneError
from ._ops import abilities, settings
from ._ops.arguments import StrPath
from ._ops.setup import SetupScript
from ._ownership import Holding
from ._provider.base import Provider
from ._provider.connection import SupportsPreparation, SupportsSettings
from ._sandbox import Sandbox
from ._spec import Target, resolve
from ._telemetry import observe
from ._wire.channel import Channel
from ._wire.link import Link

logger = logging.getLogger("sandplug")


class SandboxContext:
    """A sandbox for the length of a block: use it in `with` or `async with`."""

    def __init__(
        self,
        opener: Callable[[Driver], Awaitable[Sandbox]],
        release: Callable[[], None] = lambda: None,
    ) -> None:
        """`release` is called last, also when `opener` fails."""
        self._open = opener
        self._release = release
        self._entered = False
        self._sandbox: Sandbox | None = None

    def __repr__(self) -> str:
        return "<a sandbox to come: enter this with `with` or `async with`>"

    if not TYPE_CHECKING:  # Type checkers must still see that these are missing.

        def __getattr__(self, name: str) -> Any:
            problem = f"{type(self).__name__!r} object has no attribute {name!r}"
            if not name.startswith("_") and hasattr(Sandbox, name):
                problem += ". It gives a sandbox in `with ... as sb:` or `async with ... as sb:`"
            raise AttributeError(problem)

    def __enter__(self) -> Sandbox:
        return drive(self._enter(BLOCKING))

    def __exit__(self, *_: object) -> None:
        assert self._sandbox
        try:
            self._sandbox.close()
        finally:
            self._leave()

    async def __aenter__(self) -> Sandbox:
        return await self._enter(ASYNC)

    async def __aexit__(self, *_: object) -> None:
        assert self._sandbox
        try:
            await self._sandbox.aclose()
        finally:
            self._leave()

    async def _enter(self, driver: Driver) -> Sandbox:
        if self._entered:
            raise ConfigError("This context is in use. Repeat the call that made it for another.")
        self._entered = True
        try:
            sandbox = await self._open(driver)
        except BaseException:
            self._leave()
            raise
        self._sandbox = sandbox
        return sandbox

    def _leave(self) -> None:
        self._release()
        self._entered = False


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
    setup = None if script is None else SetupScript.load(script)

    async def prepare(sandbox: Sandbox) -> None:
        if setup:
            await setup.run(sandbox._link(driver))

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
) -> Sandbox:
    """A new sandbox is destroyed unless `prepare` succeeds, even one that was to be kept.

    `session` is the digest of the key that a new sandbox is bound to, which implies `keep`.
    """
    provider, is_new = target.provider, target.sandbox_id is None
    if target.sandbox_id:
        acquire = functools.partial(_ownership.attach, provider, target.sandbox_id)
    else:
        launch = _marks.new_launch(provider.options.labels, keep=keep, session=session)
        if launch.keep and not provider.capabilities.attach:
            raise ConfigError(f"The {provider.name} provider cannot find a kept sandbox again.")
        acquire = functools.partial(_ownership.create, provider, launch)

    with observe("create" if is_new else "attach", provider.name, target.sandbox_id) as seen:
        holding = await driver.finish(acquire, undo=_give_up)
        try:
            seen.identify(holding.connection.id)
            channel = Channel(
                holding.connection,
                provider.capabilities,
                timeout=provider.options.timeout,
                workdir=holding.connection.workdir,
            )
            await _settle_in(Link(channel, driver), holding, is_new=is_new)
            sandbox = Sandbox(channel, holding, is_new=is_new)
            if prepare:
                await prepare(sandbox)
        except BaseException:
            await driver.finish(functools.partial(_give_up, holding))
            raise
    if keep or session:
        holding.disown()
    return sandbox


async def renew(link: Link, ttl: float) -> None:
    """Extend where the provider can. A refusal is no reason to withhold a living sandbox."""
    if link.channel.capabilities.extend:
        try:
            await abilities.extend(link, ttl)
        except SandboxGoneError:
            raise
        except (SandboxError, ConnectionError, TimeoutError) as error:
            logger.warning("Could not extend sandbox %s: %s", link.channel.connection.id, error)


async def _settle_in(link: Link, holding: Holding, *, is_new: bool) -> None:
    """Give the channel its working directory and variables, once the sandbox answers."""
    channel, connection = link.channel, holding.connection
    options, seconds = holding.provider.options, holding.provider.ready_seconds
    if isinstance(connection, SupportsPreparation):
        channel.capabilities = await link.driver.offload(connection.prepare)
    if connection.paused:
        await abilities.resume(link)
    if not channel.capabilities.shell:
        return
    if isinstance(connection, SupportsSettings):
        channel.env = dict(connection.env)
    elif is_new:
        channel.workdir, channel.env = options.workdir or connection.workdir, dict(options.env)
        await settings.install(link, seconds, record=bool(options.workdir or options.env))
    else:
        await settings.restore(link, seconds)
    if not is_new:
        channel.env |= options.env
        if options.workdir not in (None, channel.workdir):
            channel.workdir = options.workdir
            await settings.install(link, seconds, record=False)


def _give_up(holding: Holding) -> None:
    """Close after a failure, which a second failure must not hide."""
    try:
        holding.close()
    except Exception as error:
        logger.warning("Sandbox %s is left to its ttl: %s", holding.connection.id, error)
