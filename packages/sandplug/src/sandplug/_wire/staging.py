"""Gets a request's data to the sandbox: inside the command, on stdin, or ahead of it in pieces."""

from __future__ import annotations

import base64
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from .._concurrency.drivers import Driver
from .._errors import ProviderError
from .._provider.connection import MAX_PIECE_BYTES
from . import scripts
from .envelope import Call, Envelope
from .frames import Answer, malformed
from .state import SandboxState

T = TypeVar("T")

_NOT_PLAIN = re.compile(rb"[^\n -\[\]-~]")
_MOST_ESCAPES = 3000  # More would take longer than base64 takes to start.


class Sender(Protocol):
    """The client that is packing a request, which sends the pieces too."""

    state: SandboxState
    driver: Driver

    async def send(self, call: Call) -> Answer: ...

    async def ask_provider(self, ask: Callable[[], T]) -> T: ...


async def pack(client: Sender, envelope: Envelope) -> None:
    payload = envelope.call.payload
    stage = None
    if envelope.room < 0:
        stage = await _open_stage(client, envelope)
        await _send_pieces(client, stage, "script", [envelope.script.encode()])
        envelope.script = f'eval "$(cat {scripts.quote(stage)}/script.*)"'
        envelope.is_staged = True
    if payload == b"":
        return

    inline, most = _inline_bytes(envelope), _most_bytes(envelope)
    rest = iter(() if isinstance(payload, bytes) else payload)
    if not isinstance(payload, bytes):
        payload = await client.driver.call(functools.partial(_gather, rest, most + 1))
    envelope.length = len(payload)
    if len(payload) > most:
        stage = stage or await _open_stage(client, envelope)
        envelope.source = scripts.quote(stage)
        envelope.length = await _send_pieces(
            client, stage, "piece", itertools.chain([payload], rest)
        )
    elif _goes_as_text(envelope, payload):
        envelope.source = "+" + scripts.quote_raw(payload).decode()
    elif escaped := _as_escaped_text(envelope, payload):
        envelope.source = "%" + scripts.quote_raw(escaped).decode()
    elif len(payload) > inline:  # Across a network, stdin takes requests of its own.
        envelope.source, envelope.stdin = "stdin", payload
    else:
        envelope.source = "=" + base64.b64encode(payload).decode()


def _goes_as_text(envelope: Envelope, payload: bytes) -> bool:
    """Saves starting base64. A job's never does, as its own `pkill -f` would find the text."""
    fits = len(payload) + 3 * payload.count(b"'") < _room_for_data(envelope)
    quoted_again = envelope.call.is_job or envelope.state.switched_user
    return fits and not quoted_again and scripts.is_plain(payload)


def _as_escaped_text(envelope: Envelope, payload: bytes) -> bytes | None:
    """For `printf %b`, a builtin: source code has a few tabs, CRs or accents, and no NUL."""
    if envelope.call.is_job or len(payload) > _room_for_data(envelope) or b"\0" in payload:
        return None
    escaped, count = _NOT_PLAIN.subn(lambda found: b"\\0%03o" % found[0][0], payload, _MOST_ESCAPES)
    return escaped if count < _MOST_ESCAPES and _goes_as_text(envelope, escaped) else None


def _inline_bytes(envelope: Envelope) -> int:
    return _room_for_data(envelope) // 4 * 3


def _room_for_data(envelope: Envelope) -> int:
    """How many characters of the command the payload may take."""
    limits = envelope.state.limits
    if limits.free_stdin or (limits.logs_commands and envelope.call.is_private):
        return 0
    return max(envelope.room, 0)


def _most_bytes(envelope: Envelope) -> int:
    return min(max(_inline_bytes(envelope), envelope.state.limits.stdin_bytes), MAX_PIECE_BYTES)


async def _open_stage(client: Sender, envelope: Envelope) -> str:
    call = Call("stage.sh", ("open_stage",), sweeps=False, serial=envelope.serial)
    call.allowance = envelope.call.allowance
    if Envelope(client.state, call, 0).room < 0:
        raise ProviderError("The limit on a command's size is too low: sandplug needs 4 KiB.")
    envelope.has_files = True
    stage = scripts.to_text((await client.send(call)).check("the staging folder")[0])
    if not stage.startswith("/") or "\0" in stage or len(stage) > 500:
        raise malformed("a path")
    return stage


async def _send_pieces(client: Sender, stage: str, prefix: str, data: Iterable[bytes]) -> int:
    """Send data as numbered files, with one piece in memory at a time. Returns its length."""

    def put(index: int, piece: bytes = b"") -> Call:
        return Call(
            "piece.sh", ("put_piece", stage, f"{prefix}.{index:08}"), {}, piece, sweeps=False
        )

    native = client.state.abilities.transfer
    size = MAX_PIECE_BYTES if native else _most_bytes(Envelope(client.state, put(0), 0))
    pieces = _resize(data, size)
    index = length = 0
    while piece := await client.driver.call(lambda: next(pieces, b"")):
        if native:
            path = f"{stage}/{prefix}.{index:08}"
            await client.ask_provider(functools.partial(native.put_file, path, piece))
        else:
            (await client.send(put(index, piece))).check("the staging folder")
        index, length = index + 1, length + len(piece)
    return length


def _gather(chunks: Iterator[bytes], size: int) -> bytes:
    """At least `size` bytes, unless the chunks end first."""
    gathered = bytearray()
    for chunk in chunks:
        gathered += chunk
        if len(gathered) >= size:
            break
    return bytes(gathered)


def _resize(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        view = memoryview(chunk)
        while view:
            wanted = size - len(pending)
            pending += view[:wanted]
            view = view[wanted:]
            if len(pending) == size:
                yield bytes(pending)
                pending.clear()
    if pending:
        yield bytes(pending)
