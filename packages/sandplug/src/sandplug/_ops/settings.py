"""Readies a sandbox for use, and keeps `workdir` and `env` for whoever attaches later.

The record is a stored format: JSON with `version` 1, `workdir`, `env` and perhaps `user`.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import time

from .._errors import ConfigError, ProviderError, SandboxError, SandboxGoneError, UnsupportedError
from .._provider.options import Options
from .._wire.envelope import Call
from .._wire.frames import malformed
from .._wire.runtime import Runtime
from .._wire.scripts import to_text
from . import arguments

_MAX_RECORD_BYTES = 4_000_000
_NOT_FOUND_GRACE = 15.0  # Some services do not know a sandbox for a moment after making it.


async def install(
    runtime: Runtime, seconds: float, *, record: bool, user: str | None = None
) -> None:
    """Wait until the sandbox answers, make the working directory and store the record."""
    state = runtime.state
    payload = b""
    if record:
        stored = {"version": 1, "workdir": state.workdir, "env": state.env}
        payload = json.dumps(stored | ({"user": user} if user else {})).encode()

    async def prepare() -> None:
        call = Call("settings.sh", ("prepare", _record_name(runtime)), payload=payload)
        call.is_private = True
        state.workdir = _folder((await when_ready(runtime, call, seconds))[0])

    try:
        await prepare()
    except PermissionError:
        if not (state.limits.any_user and state.workdir):
            raise
        # A service's stock account may write only to its home.
        with contextlib.suppress(SandboxError, OSError):
            owner = to_text((await runtime.look("identity.sh", "own_ids")).check(".")[0])
            await runtime.as_user("0").change("identity.sh", "make_for", owner)
        await prepare()


async def restore(runtime: Runtime, seconds: float) -> None:
    state = runtime.state
    transfer = state.abilities.transfer if state.limits.logs_commands else None
    call = Call("settings.sh", ("restore", _record_name(runtime), bool(transfer)), reply="long")
    try:
        folder, record = await when_ready(runtime, call, seconds, is_new=False)
        if transfer and record:
            download = functools.partial(transfer.get_file, to_text(record), _MAX_RECORD_BYTES)
            record = await runtime.ask_provider(download)
        stored = json.loads(record or b'{"version": 1}')
        if stored.pop("version") != 1:
            raise ProviderError("A newer sandplug made this sandbox. Upgrade to attach to it.")
        settings = Options.model_validate(stored)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise malformed("a record of its settings") from None
    state.workdir = settings.workdir or _folder(folder)
    # Version 0.1 stored no record for a connection with an `env`, and took that in its place.
    state.env = settings.env if record else dict(state.abilities.undeclared_env or {})
    if settings.user:
        state.switch_to(settings.user)


async def become(runtime: Runtime, seconds: float, user: str, *, may_move: bool) -> None:
    """Make sure that calls run as this user. Where the provider has not seen to it, we switch.

    With `may_move`, the working directory becomes the user's home if only that is writable.
    """
    state = runtime.state
    verdict = to_text((await runtime.look("identity.sh", "compare_user", user)).check(user)[0])
    if verdict == "same":
        return
    if verdict != "other":
        raise ConfigError(f"Bad option 'user': {verdict[:200]}.")
    if state.abilities.settings:  # With no record of ours, a later handle would not switch.
        raise UnsupportedError(f"The provider did not start the sandbox as {user}.")
    (await runtime.change("identity.sh", "hand_over", user)).check(state.workdir or ".")
    usable = (await runtime.as_user(user).look("identity.sh", "choose_workdir")).check(".")[0]
    if may_move:
        state.workdir = _folder(usable)
    await install(runtime, seconds, record=True, user=user)
    state.switch_to(user)


async def when_ready(
    runtime: Runtime, call: Call, seconds: float, *, is_new: bool = True
) -> list[bytes]:
    began = time.monotonic()
    call.deadline, call.seconds = began + seconds, 10
    while True:
        try:
            return (await runtime.call(call)).check(runtime.state.workdir or ".")
        except SandboxGoneError:
            if not is_new or time.monotonic() - began > min(_NOT_FOUND_GRACE, seconds):
                raise
        except ProviderError as error:
            if not error.retryable:
                raise
            if time.monotonic() - began > seconds:
                message = f"The sandbox was not ready within {seconds:.0f} s. {error}"
                raise ProviderError(message, retryable=True) from error
        await runtime.driver.sleep(0.25)


def _folder(field: bytes) -> str:
    if not field.startswith(b"/") or b"\0" in field or len(field) > 4096:
        raise malformed("a working directory")
    return arguments.tidy_path(to_text(field))


def _record_name(runtime: Runtime) -> str:
    """Differs by sandbox, so that one made from a snapshot does not take over the record."""
    return hashlib.sha256(runtime.state.connection.id.encode()).hexdigest()[:16]
