"""The `sandplug` provider of Deep Agents Code: `dcode --sandbox sandplug`."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import unquote

from deepagents_code.integrations.sandbox_provider import (  # type: ignore[import-not-found]
    SandboxNotFoundError,
    SandboxProvider,
    SandboxProviderMetadata,
)

from .. import SandboxGoneError, open_sandbox
from ._attaching import attach_options
from .deepagents import SandplugBackend

__all__ = ["SandplugProvider"]

# Deep Agents Code tells the model a folder without asking the sandbox, and assumes this one.
_WORKDIR = "/workspace"


class _Backend(SandplugBackend):
    @property
    def id(self) -> str:
        """Deep Agents Code finds a sandbox again by this alone."""
        return self.sandbox.uri


class SandplugProvider(SandboxProvider):  # type: ignore[misc]
    """Opens the `spec` parameter, or else `$SANDPLUG_SANDBOX`. Other parameters are options."""

    def __init__(self) -> None:
        self._opened: dict[str, _Backend] = {}

    @property
    def metadata(self) -> SandboxProviderMetadata:
        return SandboxProviderMetadata(
            name="sandplug", working_dir=_workdir(None), supports_snapshot_name=True
        )

    def get_or_create(
        self, *, sandbox_id: str | None = None, spec: str | None = None, **options: Any
    ) -> SandplugBackend:
        """`sandbox_id` is a sandbox's uri."""
        try:
            if sandbox_id:
                spec, options = sandbox_id, _options_for(sandbox_id, spec, options)
            backend = _Backend(open_sandbox(spec, **{"workdir": _workdir(spec), **options}))
        except SandboxGoneError as error:
            raise SandboxNotFoundError(str(error)) from error
        if not sandbox_id:
            self._opened[backend.id] = backend
        return backend

    def delete(self, *, sandbox_id: str, spec: str | None = None, **options: Any) -> None:
        if backend := self._opened.get(sandbox_id):
            # A sandbox that the spec only attached to is not ours to end.
            backend.sandbox.close()
            del self._opened[sandbox_id]
            return
        try:
            open_sandbox(sandbox_id, **_options_for(sandbox_id, spec, options)).destroy()
        except SandboxGoneError as error:
            raise SandboxNotFoundError(str(error)) from error


def _options_for(uri: str, spec: str | None, options: dict[str, Any]) -> dict[str, Any]:
    workdir = {"workdir": options["workdir"]} if "workdir" in options else {}
    return attach_options(uri, spec or uri.partition("://")[0], options) | workdir


def _workdir(spec: str | None) -> str:
    for given in (spec or "", os.environ.get("SANDPLUG_SANDBOX", "")):
        for pair in given.partition("?")[2].split("&"):
            name, _, value = pair.partition("=")
            if name.strip().lower() == "workdir":
                return unquote(value.strip())
    return _WORKDIR
