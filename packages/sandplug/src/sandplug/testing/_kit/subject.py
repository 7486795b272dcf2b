"""What is under test, and the sandboxes that the rules make of it."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from ..._config.spec import honoured_options, resolve
from ..._errors import ConfigError, SandboxError
from ..._lifecycle.inventory import list_sandboxes
from ..._lifecycle.marks import new_launch
from ..._lifecycle.opening import open_sandbox
from ..._provider.capabilities import Capabilities
from ..._provider.connection import Request
from ..._results import SandboxInfo
from ..._sandbox import Sandbox

SandboxSpec = str | Callable[[], Any]

SHARED_TTL = 1800
EXTRA_TTL = 300
GREETING = 'it\'s $HOME & "more"\nçà'
_FOLDERS_AT_ONCE = 64


class Subject:
    """One sandbox serves most rules, each in a folder of its own.

    Attributes:
        run_id: Tells this run's folder, labels and keys from those of any other.
        secret: The value of a variable that the caller has, and that no sandbox may see.
    """

    def __init__(self, spec: SandboxSpec, stack: contextlib.ExitStack) -> None:
        self.run_id = os.urandom(6).hex()
        self.secret = os.urandom(12).hex()
        self._spec = spec
        self._stack = stack
        self._folders: list[str] = []
        self._made = 0
        self._opened: set[str] = set()
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("CONTRACT_SECRET", self.secret)
        if isinstance(spec, str):
            self._declared = _declared_by(spec)
            wanted = self.honoured(labels={"contract": self.run_id})
            self.shared = self.open(
                stack, ttl=SHARED_TTL, env={"CONTRACT_GREETING": GREETING}, **wanted
            )
        elif callable(spec):
            self.shared = _from_factory(spec, stack)
        else:
            raise ConfigError(
                "sandbox_spec must give a config string, or a function that makes a backend, "
                f"not a {type(spec).__name__}."
            )
        self._declared = self.shared.capabilities  # A provider may learn more from its sandbox.

    @property
    def spec(self) -> str:
        """Skips the rule if there is none."""
        self.needs_provider()
        return str(self._spec)

    def needs_provider(self) -> None:
        if not isinstance(self._spec, str):
            pytest.skip("a wrapped backend does not create sandboxes")

    def needs(self, *abilities: str) -> None:
        """Skip the rule unless the provider declares these capabilities or common options."""
        for ability in abilities:
            if not self.declares(ability):
                pytest.skip(f"the provider does not declare {ability}")

    def declares(self, ability: str) -> bool:
        declared = self._declared
        return bool(getattr(declared, ability, False)) or ability in honoured_options(declared)

    def honoured(self, **options: Any) -> dict[str, Any]:
        return {name: value for name, value in options.items() if self.declares(name)}

    def options(self, **options: Any) -> dict[str, Any]:
        """`options` with a short ttl, less what a sandbox of this kind cannot take."""
        options = {"ttl": EXTRA_TTL, **options}
        needs = {"ttl": "ttl", "env": "shell"}
        unfit = [name for name, ability in needs.items() if not self.declares(ability)]
        return {name: value for name, value in options.items() if name not in unfit}

    def open(self, stack: contextlib.ExitStack, **options: Any) -> Sandbox:
        """A new sandbox that is destroyed with `stack`, even if it was kept."""
        sandbox = open_sandbox(self.spec, **self.options(**options))
        stack.callback(sandbox.destroy)
        self._opened.add(sandbox.id)
        return sandbox

    def listed(self) -> dict[str, SandboxInfo]:
        return {info.id: info for info in list_sandboxes(self.spec)}

    def owned(self) -> set[str]:
        """The ids of this process's sandboxes. Others may be using the same account."""
        owner = new_launch({}, keep=False).mark.split("-", 2)[2]
        return {info.id for info in self.listed().values() if (info.mark or "").endswith(owner)}

    def so_far(self) -> set[str]:
        """The ids of the sandboxes made until now, with those that a lagging listing lacks."""
        return self._opened | (self.owned() if self.declares("attach") else set())

    @functools.cached_property
    def command_cap_advice(self) -> str | None:
        """What to change, if the service takes shorter commands than the provider declares."""
        fits, too_long = 100, self.shared._state.command_bytes
        if not self.declares("shell") or self._takes(too_long) or not self._takes(fits):
            return None
        declared = too_long
        while too_long - fits > 256:
            middle = (fits + too_long) // 2
            fits, too_long = (middle, too_long) if self._takes(middle) else (fits, middle)
        return (
            f"Commands of {too_long} bytes or more fail, and Limits.command_bytes allows "
            f"{declared}. Set Connection.limits = Limits(command_bytes={fits * 3 // 4}), which "
            "leaves room for escaping, or pass that as max_command_bytes to Sandbox.wrap."
        )

    def _takes(self, command_bytes: int) -> bool:
        command = ": " + "; echo $((6 * 7))".rjust(command_bytes - 2, "x")
        try:
            output = self.shared._state.connection.run(Request(command=command, timeout=30)).output
        except Exception:
            return False
        return b"42" in (output.encode() if isinstance(output, str) else output).split()

    def in_new_folder(self) -> Sandbox:
        """A handle on the shared sandbox that starts in an empty folder. Never close it."""
        self.needs("shell")
        if not self._folders:
            self._make_folders()
        state = copy.copy(self.shared._state)
        state.workdir = self._folders.pop(0)
        shared = self.shared
        return Sandbox(
            state,
            shared._subject,
            shared._ownership,
            is_new=shared.is_new,
            open_fork=shared._open_fork,
        )

    def _make_folders(self) -> None:
        """Many in one call, since a call can take a second."""
        root = posixpath.join(self.shared.workdir, f"contract-{self.run_id}")
        if not self._made:
            self._stack.callback(self._remove, root)
        folders = [f"{root}/{self._made + count}" for count in range(_FOLDERS_AT_ONCE)]
        self._made += len(folders)
        self.shared.run(["mkdir", "-p", *folders], check=True)
        self._folders = folders

    def _remove(self, root: str) -> None:
        """A wrapped backend, or a folder of the host's, outlives the run."""
        with contextlib.suppress(SandboxError, OSError):
            self.shared.run(["rm", "-rf", root])


def _declared_by(spec: str) -> Capabilities:
    target = resolve(spec, {})
    with contextlib.closing(target.provider):
        if target.sandbox_id:
            raise ConfigError("The contract makes sandboxes of its own. Give a spec without an id.")
        return target.provider.capabilities


def _from_factory(factory: Callable[[], Any], stack: contextlib.ExitStack) -> Sandbox:
    made = factory()
    if isinstance(made, contextlib.AbstractContextManager):
        made = stack.enter_context(made)
    return made if isinstance(made, Sandbox) else stack.enter_context(Sandbox.wrap(made))


@contextlib.contextmanager
def examine(spec: SandboxSpec) -> Iterator[Subject]:
    with contextlib.ExitStack() as stack:
        yield Subject(spec, stack)
