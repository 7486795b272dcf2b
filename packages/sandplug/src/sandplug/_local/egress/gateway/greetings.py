"""Tells from a client's first bytes what it speaks, and which host it asks for."""

from __future__ import annotations

import contextlib
import re
import ssl

import anyio
import h11

from .dialing import Protocol
from .refusals import Refused
from .rules import WEB_PORTS, split_port
from .streams import Socket

_TLS_HANDSHAKE = b"\x16\x03"
_REQUEST_LINE = re.compile(rb"\s*[\w-]+ [^\r\n]* HTTP/1\.[01]\r?\n|[A-Z]+ /[^\r\n]*\Z")
_MAX_HELLO_BYTES = 2**16
_HELLO_SECONDS = 30


def protocol_of(greeting: bytes, port: int) -> Protocol:
    if _TLS_HANDSHAKE.startswith(greeting[:2]):
        return "https"
    # The web's ports are where one server fronts many hosts, so nothing unknown passes there.
    # Git hosts offer SSH on 443.
    is_web = port in WEB_PORTS and not greeting.startswith(b"SSH-")
    return "http" if is_web or _REQUEST_LINE.match(greeting[:8192]) else "all"


async def server_name(client: Socket) -> str | None:
    """The name in the TLS hello, if it has one. The hello is left unread."""
    names: list[str | None] = []

    def note(_: object, name: str | None, __: object) -> int:
        names.append(name)
        return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR

    # OpenSSL does the parsing, in a handshake that is given up as soon as the name is known.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = note
    incoming, hello = ssl.MemoryBIO(), bytearray()
    handshake = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    with anyio.fail_after(_HELLO_SECONDS), contextlib.suppress(ssl.SSLError):
        while len(hello) < _MAX_HELLO_BYTES:
            hello += (data := await client.receive())
            incoming.write(data)
            with contextlib.suppress(ssl.SSLWantReadError):
                handshake.do_handshake()
    if not names:
        raise Refused("the TLS hello is malformed, too long or older than TLS 1.2")
    client.unread = bytes(hello) + client.unread
    return names[0]


async def request_host(client: Socket) -> str | None:
    """The name in the first request's `Host`, if it has one. The request is left unread."""
    http, head = h11.Connection(h11.SERVER, _MAX_HELLO_BYTES), bytearray()
    with anyio.fail_after(_HELLO_SECONDS):
        while not isinstance(request := http.next_event(), h11.Request):
            head += (data := await client.receive())
            http.receive_data(data)
    client.unread = bytes(head) + client.unread
    host = dict(request.headers).get(b"host")
    return split_port(host.decode("latin-1"))[0] if host else None
