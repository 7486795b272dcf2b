"""The SDK's clients. Only the async one can be interrupted, so streams and async calls use it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandplug.provider import Background, PerProcess, first_secret

from ._options import DaytonaOptions

if TYPE_CHECKING:
    from daytona import AsyncDaytona, Daytona, DaytonaConfig, DaytonaV2Client, v2

_CONNECTIONS = 1000  # Each running command holds one, and a kill must never queue behind them.


class Clients:
    """Each is made on first use, by each process for itself."""

    def __init__(self, options: DaytonaOptions) -> None:
        self._options = options
        self._blocking = PerProcess(self._connect)
        self._async = PerProcess(lambda: _AsyncClient(self._config()))

    @property
    def api(self) -> DaytonaV2Client:
        return self._blocking.get().v2

    async def sandbox(self, sandbox_id: str) -> v2.AsyncSandbox:
        """Call this, and use its result, only through `Background`."""
        client = self._async.get()
        async with client.lock:
            if sandbox_id not in client.sandboxes:
                client.sandboxes[sandbox_id] = await client.root.v2.get(sandbox_id)
        return client.sandboxes[sandbox_id]

    def close(self) -> None:
        if blocking := self._blocking.take():
            blocking.close()
        if client := self._async.take():
            Background().call(client.root.close())

    def _connect(self) -> Daytona:
        import daytona

        return daytona.Daytona(self._config())

    def _config(self) -> DaytonaConfig:
        import daytona

        return daytona.DaytonaConfig(
            # The SDK checks the secrets that it finds itself.
            api_key=first_secret(self._options.api_key, credentials="the api_key option"),
            connection_pool_maxsize=_CONNECTIONS,
            events=daytona.v2.SandboxEventsConfig(enabled=False),  # Long polls need no websocket.
        )


class _AsyncClient:
    def __init__(self, config: DaytonaConfig) -> None:
        import asyncio

        import daytona

        self.root: AsyncDaytona = daytona.AsyncDaytona(config)
        self.sandboxes: dict[str, v2.AsyncSandbox] = {}
        self.lock = asyncio.Lock()
