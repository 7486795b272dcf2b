"""A port URL that wants a credential, as the services' own do."""

from __future__ import annotations

import asyncio
import contextlib
from urllib.parse import urlsplit

from ._machines import Machine

_gates: set[asyncio.Task[None]] = set()  # The loop itself holds tasks only weakly.


async def open_gate(machine: Machine, port: int, header: str, value: str) -> str:
    """A URL that leads to the machine's port for as long as it lives. Without the header: 401."""
    inner = urlsplit((await asyncio.to_thread(machine.sandbox.endpoint, port)).url)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        quiet = contextlib.suppress(OSError, EOFError, asyncio.CancelledError)
        with quiet, contextlib.closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            fields = (line.partition(":") for line in head.decode("latin-1").split("\r\n"))
            if (header.lower(), value) not in [(k.lower(), v.strip()) for k, _, v in fields]:
                writer.write(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
                return
            answers, questions = await asyncio.open_connection(inner.hostname, inner.port)
            with contextlib.closing(questions):
                questions.write(head)
                await asyncio.gather(_relay(reader, questions), _relay(answers, writer))

    async def guard() -> None:
        with contextlib.closing(server):
            while machine.alive:
                await asyncio.sleep(0.5)

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    _gates.add(task := asyncio.create_task(guard()))
    task.add_done_callback(_gates.discard)
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def _relay(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await source.read(2**16):
            target.write(data)
            await target.drain()
    with contextlib.suppress(OSError):  # After a reset too, or the other side would wait on.
        target.write_eof()
