"""A process with open input. The wire is exact, but the SDK's handle takes and gives only text."""

from __future__ import annotations

import base64
import json
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sandplug import ProviderError
from sandplug.provider import PumpedStream, Stream

from ._api import View, translated

if TYPE_CHECKING:
    import httpx2

_WRITE_BYTES = 4 * 2**20
_UNATTENDED_SECONDS = 10  # LangSmith then kills a process that has no client.


def start(http: httpx2.Client, dataplane_url: str, command: str) -> Stream:
    url, named = f"{dataplane_url}/execute/stream", {"command_id": uuid.uuid4().hex}

    @translated()
    def post(data: bytes, **flags: str) -> None:
        headers = {"Content-Type": "application/octet-stream"}
        sent = http.post(f"{url}/stdin", params=named | flags, content=data, headers=headers)
        sent.raise_for_status()

    def send(data: bytes) -> None:
        for offset in range(0, len(data), _WRITE_BYTES):
            post(data[offset : offset + _WRITE_BYTES])

    fields = {
        "command": command,
        "shell": "/bin/sh",
        "stdin_open": True,
        "timeout_seconds": 0,
        "idle_timeout_seconds": _UNATTENDED_SECONDS,
        "ttl_seconds": 60,
    }
    output = _output(http, url, named, fields)
    next(output)  # Input is refused until the process has started.
    return PumpedStream(output, send, lambda: post(b"", close="true"))


def _output(http: httpx2.Client, url: str, named: dict[str, str], fields: View) -> Iterator[bytes]:
    """Standard output, with an empty piece each time that LangSmith confirms the process."""
    import httpx2

    route = "start"
    while True:
        with translated(), http.stream("POST", f"{url}/{route}", json=named | fields) as response:
            if not response.is_success:
                response.read()
                response.raise_for_status()
            for event in httpx2.EventSource(response, max_event_size=2 * _WRITE_BYTES):
                payload = json.loads(event.data or "{}")
                if event.event in ("started", "stdout"):
                    yield base64.b64decode(payload.get("data") or "")
                elif event.event == "exit":
                    return
                elif event.event == "ack_required":  # It holds the offsets to go on from.
                    route, fields = "resume", payload
                    break
            else:
                raise ProviderError("LangSmith broke the stream off.", retryable=True)
