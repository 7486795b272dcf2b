"""The provider. It loads httpx on first use."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from sandplug import AuthError, ConfigError, SandboxInfo, SnapshotInfo, UnsupportedError
from sandplug.provider import Connection, Launch, Provider

from ._credentials import KeyChain
from ._options import CAPABILITIES, AgentKitOptions, Service

if TYPE_CHECKING:
    from ._tool import Tool


class AgentKitProvider(Provider[AgentKitOptions]):
    """Sessions of an AgentKit Tool, on Volcengine or BytePlus."""

    name = "agentkit"
    options_model = AgentKitOptions
    capabilities = CAPABILITIES
    emulator = "sandplug_agentkit.emulator:AgentKitEmulator"
    checks = "sandplug_agentkit._checks:Checks"

    def __init__(self, options: AgentKitOptions) -> None:
        super().__init__(options)
        self.ready_seconds = options.ready_timeout
        self.capabilities = options.capabilities

    @functools.cached_property
    def _tool(self) -> Tool:
        from ._tool import Tool

        if self.options.endpoint:
            raise UnsupportedError("An endpoint is one sandbox, with no control plane behind it.")
        return Tool(self.options)

    @property
    def location(self) -> Mapping[str, str]:
        return Service.resolve(self.options).location

    def create(self, launch: Launch) -> Connection:
        from ._connection import EndpointConnection

        if self.options.endpoint:
            return EndpointConnection.to(self.options.endpoint.get_secret_value(), self.options)
        return self._tool.create(launch)

    def attach(self, sandbox_id: str) -> Connection:
        return self._tool.attach(sandbox_id)

    def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        return self._tool.sessions(labels)

    def list_snapshots(self) -> Sequence[SnapshotInfo]:
        return self._tool.snapshots()

    def delete_snapshot(self, snapshot_id: str) -> None:
        self._tool.delete_snapshot(snapshot_id)

    def diagnose(self) -> Iterator[tuple[bool, str]]:
        if self.options.endpoint:
            yield True, "An endpoint is given, so no Tool and no keys are needed."
            return
        try:
            service = Service.resolve(self.options)
            if service.tool_id:
                yield True, f"Tool {service.tool_id} in {service.region}, at {service.host}."
            else:
                yield False, "No Tool is chosen. Set AGENTKIT_TOOL_ID."
            yield True, f"Keys come from {KeyChain(self.options, service.cloud).find().source}."
        except (AuthError, ConfigError) as error:
            yield False, str(error)

    def close(self) -> None:
        if "_tool" in vars(self):
            self._tool.control.close()
