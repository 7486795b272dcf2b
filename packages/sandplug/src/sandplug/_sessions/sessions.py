"""One sandbox for each conversation, across turns and processes.

A store's entry is a stored format: under `sandplug:<provider>:<digest>`, JSON text with
`version` 1 and `id`.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import MutableMapping
from typing import Any, Literal

from .._concurrency.drivers import ASYNC, BLOCKING, Driver, drive
from .._errors import ConfigError, SandboxGoneError
from .._lifecycle import inventory, marks
from .._lifecycle.opening import resolve_template
from .._ops import arguments
from .._ops.arguments import StrPath
from .._ops.commands.setup import SetupScript
from .._sandbox import Sandbox, SandboxContext
from .._telemetry import Subject, about, observe
from . import leases
from .bindings import Binder, Settings, bound_to
from .caps import Cap
from .locks import KeyLock, Ticket
from .waiting import Patience


class Sessions:
    """Binds one sandbox to each key, such as (app, user, session), until `end` or its `ttl`.

    It holds no resources and is cheap to make. Any two with the same provider and namespace
    find the same sandbox for a key, in any process.

    Args:
        spec: As for `create_sandbox`, without an id.
        namespace: Keeps the keys of different applications apart.
        store: Remembers which keys have had a sandbox, so that a lost one is noticed. Any
            mutable mapping of strings, such as a framework's session state, or a `FolderStore`
            that workers share. It gets no secrets.
        on_gone: What a lease does when the recorded sandbox has vanished.
        setup_script_path: Runs once in each new sandbox.
        max_sandboxes: The most live sandboxes of this namespace, leased or not, on all workers.
        lease_timeout: How long after its holder's last sign of life a lease passes to another
            machine. It does not limit how long a living holder keeps it.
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
        max_sandboxes: int | None = None,
        lease_timeout: float | str = 30,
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
        setup = None if setup_script_path is None else SetupScript.load(setup_script_path)
        if not 1 <= (lease_seconds := arguments.seconds(lease_timeout, "lease_timeout")) <= 86400:
            raise ConfigError("lease_timeout must be from one second to one day.")
        cap = None
        if max_sandboxes is not None:
            cap = Cap(provider, namespace, arguments.count(max_sandboxes, "max_sandboxes", least=1))
        self._settings = Settings(provider, namespace, setup, lease_seconds, cap)

    def __repr__(self) -> str:
        return f"<Sessions {self._provider.name} {self._namespace!r}>"

    def lease(self, *key: str, wait: float | str = 0) -> SandboxContext:
        """The key's sandbox for the length of a `with` or `async with` block.

        It is created on first use, when `sb.is_new` is true, and lives on after the block. Each
        lease extends it to its `ttl` from now where the provider can, and never shortens it.

        Args:
            wait: How long to queue for a busy sandbox, or for room under `max_sandboxes`.

        Raises:
            SandboxBusyError: Another lease of this key is still open, on any machine.
            QuotaExceededError: The key needs a new sandbox, and there is no room for one.
            SandboxGoneError: The store records a sandbox that has vanished. `end` forgets it.
        """
        digest = self._digest(key)
        lock = KeyLock(f"{self._provider.name}-{digest}")
        opener = functools.partial(self._lease, digest, lock, arguments.seconds(wait, "wait"))
        return SandboxContext(opener, release=lock.release)

    def end(self, *key: str) -> None:
        """Destroy the key's sandbox, even during a lease, and forget it. Safe to repeat."""
        drive(self._end(self._digest(key), BLOCKING))

    async def aend(self, *key: str) -> None:
        """The async twin of `end`."""
        await self._end(self._digest(key), ASYNC)

    async def _lease(self, digest: str, lock: KeyLock, wait: float, driver: Driver) -> Sandbox:
        subject = self._subject()
        with observe("lease", subject):
            patience = Patience(driver, wait)
            await _lock_in_turn(lock, driver, patience)
            sandbox = await self._open(
                Binder(driver, self._settings, digest, lock, patience), digest, driver
            )
            subject.sandbox_id = sandbox.id
            return sandbox

    async def _open(self, binder: Binder, digest: str, driver: Driver) -> Sandbox:
        recorded = self._recall(digest)
        sandbox = await binder.find(recorded)
        # While we waited, the holder may have ended the session or replaced its sandbox.
        while not sandbox and (latest := self._recall(digest)) != recorded:
            recorded = latest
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

        def destroy() -> None:
            with about(self._subject()):
                inventory.destroy_all(provider, bound_to(provider, digest), self._namespace)

        await driver.finish(destroy)
        if self._store.get(slot):
            try:
                del self._store[slot]
            except KeyError:
                pass  # Another worker has ended it too.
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

    def _subject(self) -> Subject:
        return Subject(self._provider.name, None, self._provider.options.labels, self._namespace)

    def _slot(self, digest: str) -> str:
        return f"sandplug:{self._provider.name}:{digest}"

    def _digest(self, key: tuple[str, ...]) -> str:
        if not key:
            raise ConfigError("A session's key needs at least one string, such as its id.")
        for part in key:
            if not isinstance(part, str):
                raise ConfigError(f"A session's key is made of strings, not {type(part).__name__}.")
        return marks.session_digest(self._namespace, key)


async def _lock_in_turn(lock: KeyLock, driver: Driver, patience: Patience) -> None:
    with contextlib.closing(Ticket(lock.name)) as ticket:
        while ticket.ahead() or not lock.acquire():
            if not await patience.pause(0.1):
                await driver.sleep(0.01)  # `reap` and `ls` hold each free lock for an instant.
                if ticket.ahead() or not lock.acquire():
                    raise leases.busy()
                return
