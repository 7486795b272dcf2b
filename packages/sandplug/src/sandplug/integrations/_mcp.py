"""The tools as an MCP server on standard input and output."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Awaitable, Callable
from importlib import metadata
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from .. import Sandbox, SandboxError, SandboxGoneError
from .tools._calling import Toolbox
from .tools._dialects import in_base64
from .tools._tool import Tool, ToolResult

logger = logging.getLogger("sandplug")


class _OnDemand:
    """Runs calls in a sandbox that starts with the first of them."""

    def __init__(self, opener: Callable[[], Awaitable[Sandbox]], toolbox: Toolbox) -> None:
        self._open, self._toolbox = opener, toolbox
        self._sandbox: Sandbox | None = None
        self._lock = anyio.Lock()
        self._ended = False

    async def call(self, name: str, arguments: object) -> ToolResult:
        call = self._toolbox.parse(name, arguments)
        if isinstance(call, ToolResult):
            return call
        try:
            async with self._lock:
                if self._ended:
                    raise SandboxGoneError("The server is stopping.")
                sandbox = self._sandbox = self._sandbox or await self._open()
        except (SandboxError, OSError) as error:
            return self._toolbox.failure(error, "No sandbox could be opened, so nothing ran.")
        result = await self._toolbox.run(sandbox, call)
        if isinstance(result.error, SandboxGoneError) and sandbox.is_new:
            # A server may outlive a sandbox's ttl. The model is told before it gets another.
            await self._close(sandbox)
            return self._toolbox.failure(result.error, "The next call starts a new, empty one.")
        return result

    async def end(self) -> None:
        self._ended = True
        with anyio.CancelScope(shield=True):
            async with self._lock:
                if self._sandbox:
                    await self._close(self._sandbox)

    async def _close(self, sandbox: Sandbox) -> None:
        try:
            await sandbox.aclose()
        except SandboxError as error:
            logger.warning("Sandbox %s is left to its ttl: %s", sandbox.id, error)
        if self._sandbox is sandbox:
            self._sandbox = None


async def serve(
    opener: Callable[[], Awaitable[Sandbox]], toolbox: Toolbox, instructions: str
) -> None:
    """Serve until the input ends or a signal comes, and then close the sandbox."""
    sandbox = _OnDemand(opener, toolbox)

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_declare(tool) for tool in toolbox.tools.values()])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await sandbox.call(params.name, params.arguments)
        content: list[types.ContentBlock] = [types.TextContent(type="text", text=result.text)]
        content += [
            types.ImageContent(type="image", data=in_base64(image), mime_type=image.mime)
            for image in result.images
        ]
        return types.CallToolResult(content=content, is_error=result.error is not None)

    server: Server[Any] = Server(
        "sandplug",
        version=metadata.version("sandplug"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with anyio.create_task_group() as tasks:
        if os.name == "posix":
            tasks.start_soon(_end_on_signal, sandbox)
        try:
            async with stdio_server() as (requests, replies):
                await server.run(requests, replies, server.create_initialization_options())
        finally:
            await sandbox.end()
        tasks.cancel_scope.cancel()


async def _end_on_signal(sandbox: _OnDemand) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async for number in signals:
            await sandbox.end()
            # The SDK reads its input in a thread that nothing can interrupt or outwait.
            os._exit(128 + number)


def _declare(tool: type[Tool]) -> types.Tool:
    return types.Tool(
        name=tool.tool_name,
        description=tool.description(),
        input_schema=tool.parameters(),
        annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
    )
