"""One sandbox for each conversation, across turns and processes.

A store's entry is a stored format: under `sandplug:<provider>:<digest>`, JSON text with
`version` 1 and `id`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import MutableMapping
from typing import Any, Literal

from .._concurrency.drivers import ASYNC, BLOCKING, Driver, drive
from .._errors import ConfigError, SandboxBusyError, SandboxGoneError
from .._lifecycle import inventory, marks
from .._lifecycle.opening import resolve_template
from .._ops.arguments import StrPath
from .._ops.commands.setup import SetupScript
from .._sandbox import Sandbox, SandboxContext
from .bindings import Binder, bound_to
from .locks import KeyLock


class Sessions:
    """Binds one sandbox to each key, such as (app, user, session), until `end` or its `ttl`.

    It holds no resources and is cheap to make. Any two with the same provider and namespace
    find the same sandbox for a key, in any process.

    Args:
        spec: As for `create_sandbox`, without an id.
        namespace: Keeps the keys of different applications apart.
        store: Remembers which keys have had a sandbox, so that a lost one is noticed. Any
            mutable mapping of strings, such as a framework's session state. It gets no secrets.
        on_gone: What a lease does when the recorded sandbox has vanished.
        setup_script_path: Runs once in each new sandbox.
        **options: These override the spec's.
    """

    def __init__(
        self,
        spec: str | None = None,
        *,
        namespace: str = "default",
        store: MutableMapping[str, str] | None = None,
        on_gone: Literal["raise", "replace"] = "raise",
        setup_script_path: StrPath | None = None,
        **options: Any,
    ) -> None:
        if on_gone not in ("raise", "replace"):
            raise ConfigError(f"on_gone must be 'raise' or 'replace', not {on_gone!r}.")
        if not isinstance(namespace, str):
            raise ConfigError(f"The namespace must be text, not {type(namespace).__name__}.")
        if store is not None and not (hasattr(store, "get") and hasattr(store, "__setitem__")):
            raise ConfigError(f"The store must be a mutable mapping, not {type(store).__name__}.")
        self._provider = provider = resolve_template(spec, options, "Sessions")
        if not provider.capabilities.attach:
            raise ConfigError(f"The {provider.name} provider cannot find a sandbox again.")
        self._namespace = namespace
        self._store: MutableMapping[str, str] = {} if store is None else store
        self._replace = on_gone == "replace"
        self._setup = None if setup_script_path is None else SetupScript.load(setup_script_path)

    def __repr__(self) -> str:
        return f"<Sessions {self._provider.name} {self._namespace!r}>"

    def lease(self, *key: str) -> SandboxContext:
        """The key's sandbox for the length of a `with` or `async with` block.

        It is created on first use, when `sb.is_new` is true, and lives on after the block. Each
        lease extends it to its `ttl` from now where the provider can, and never shortens it.

        Raises:
            SandboxBusyError: A lease of this key is open on this machine.
            SandboxGoneError: The store records a sandbox that has vanished. `end` forgets it.
        """
        digest = self._digest(key)
        lock = KeyLock(f"{self._provider.name}-{digest}")
        return SandboxContext(functools.partial(self._open, digest, lock), release=lock.release)

    def end(self, *key: str) -> None:
        """Destroy the key's sandbox, even during a lease, and forget it. Safe to repeat."""
        drive(self._end(self._digest(key), BLOCKING))

    async def aend(self, *key: str) -> None:
        """The async twin of `end`."""
        await self._end(self._digest(key), ASYNC)

    async def _open(self, digest: str, lock: KeyLock, driver: Driver) -> Sandbox:
        if not lock.acquire():
            await driver.sleep(0.01)  # `reap` holds each free lock for an instant.
            if not lock.acquire():
                raise SandboxBusyError(
                    "Another lease holds this session's sandbox. Try again when it has ended."
                )
        recorded = self._recall(digest)
        binder = Binder(driver, self._provider, digest, self._setup)
        sandbox = await binder.find(recorded)
        if not sandbox and recorded and not self._replace:
            raise SandboxGoneError(
                "This session's sandbox has expired or was destroyed, and its files are gone. "
                "Call end() with its key to start afresh, or pass on_gone='replace'."
            )
        sandbox = sandbox or await binder.create()
        try:
            if sandbox.id != recorded:
                self._store[self._slot(digest)] = json.dumps({"version": 1, "id": sandbox.id})
        except BaseException:
            await driver.finish(sandbox._close)
            raise
        return sandbox

    async def _end(self, digest: str, driver: Driver) -> None:
        provider, slot = self._provider, self._slot(digest)
        await driver.finish(lambda: inventory.destroy_all(provider, bound_to(provider, digest)))
        if self._store.get(slot):
            try:
                del self._store[slot]
            except (TypeError, AttributeError, NotImplementedError):
                self._store[slot] = ""  # Some frameworks' state cannot lose an entry.

    def _recall(self, digest: str) -> str | None:
        """The recorded id. It is only compared with the listing, so it can lead nowhere else."""
        text = self._store.get(self._slot(digest))
        if not text:
            return None
        try:
            record = json.loads(text)
        except (ValueError, TypeError, RecursionError):
            record = None
        match record:
            case {"version": 1, "id": str(sandbox_id)} if sandbox_id:
                return sandbox_id
            case {"version": int(version)} if version > 1:
                raise ConfigError("A newer sandplug wrote this session's record. Upgrade.")
        raise ConfigError(
            f"The store's entry {self._slot(digest)!r} is damaged. Remove it: the session's "
            "sandbox is found without it."
        )

    def _slot(self, digest: str) -> str:
        return f"sandplug:{self._provider.name}:{digest}"

    def _digest(self, key: tuple[str, ...]) -> str:
        if not key:
            raise ConfigError("A session's key needs at least one string, such as its id.")
        for part in key:
            if not isinstance(part, str):
                raise ConfigError(f"A session's key is made of strings, not {type(part).__name__}.")
        return marks.session_digest(self._namespace, key)
