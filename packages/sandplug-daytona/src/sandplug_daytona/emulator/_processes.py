"""A process as the toolbox shows it: a record, and a bounded log of numbered frames."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import json
import time
from collections.abc import AsyncIterator

from sandplug import SandboxGoneError
from sandplug.testing.emulation import MachineProcess

from ._wire import Json, timestamp

# The service does not publish these three.
_LOG_BYTES = 2**20
_PAGE_BYTES = 256 * 1024
_FRAME_BYTES = 32 * 1024
_PIPE_GRACE_SECONDS = 2  # How long a background child that holds the pipes delays the result.


class Process:
    def __init__(self, process_id: str, body: Json, process: MachineProcess) -> None:
        self.body = body
        self.native = process
        self.killed = False
        self._id = process_id
        self._created = timestamp(time.time())
        self._frames: list[tuple[str, bytes]] = []
        self._read = 0
        self._ended = False

    async def wait(self, seconds: float) -> None:
        def wait() -> bool:
            exited = self.native.wait(seconds, drained=False)
            if exited:
                self.native.wait(_PIPE_GRACE_SECONDS)
            return exited

        if not self._ended and await asyncio.to_thread(wait):
            self._collect()
            self._ended = True
        if self.native.lost:
            raise SandboxGoneError

    def ending(self) -> Json:
        """A bare `timed_out` also means that it is still running."""
        if not self._ended or self.native.timed_out:
            return {"reason": "timed_out", **({"signal": "SIGKILL"} if self._ended else {})}
        if self.killed:
            return {"reason": "signaled", "signal": "SIGKILL"}
        return {"reason": "exited", "exitCode": self.native.exit_code}

    def record(self) -> Json:
        asked = ("kind", "keepLogs", "stdin", "timeoutMs", "tag", "cwd")
        return {
            "id": self._id,
            "createdAt": self._created,
            "cwd": "/",
            **{name: self.body[name] for name in asked if name in self.body},
            **({"state": "terminal", **self.ending()} if self._ended else {"state": "running"}),
            "truncatedHead": self._first_kept() > 0,
        }

    def page(self, cursor: str | None, encoding: str) -> Json:
        self._collect()
        first = self._first_kept()
        position, size, frames = max(int(cursor or 0), first), 0, []
        while position < len(self._frames) and size < _PAGE_BYTES:
            channel, data = self._frames[position]
            channel = "pty" if self.body.get("kind") == "pty" else channel
            position, size = position + 1, size + len(data)
            text = base64.b64encode(data) if encoding == "base64" else data
            frame = {
                "channel": channel,
                "cursor": str(position),
                "timestamp": time.time_ns() // 10**6,
            }
            frames.append({**frame, "data": text.decode(errors="replace")})
        eof = self._ended and position == len(self._frames)
        return {
            "frames": frames,
            "nextCursor": str(position),
            "eof": eof,
            "truncatedHead": first > 0,
        }

    async def events(self, cursor: str | None, encoding: str) -> AsyncIterator[str]:
        """The stream is cut, with no `eof`, if the sandbox ends."""
        async for page in self._pages(cursor, encoding):
            first = str(int(page["nextCursor"]) - len(page["frames"]))
            if first != (cursor or "0"):
                warning = {"message": "Frames were evicted", "firstAvailableCursor": first}
                yield _event("warning", {**warning, "cursor": first})
            cursor = page["nextCursor"]
            for frame in page["frames"]:
                yield _event("log", frame)
            if page["eof"]:
                yield _event("state", {**self.record(), "cursor": cursor})
                yield _event("eof", {"cursor": cursor})

    async def frames_after(self, cursor: str | None) -> AsyncIterator[bytes]:
        """Without a cursor, only what is written from now on."""
        self._collect()
        async for page in self._pages(cursor or str(len(self._frames)), "base64"):
            for frame in page["frames"]:
                yield base64.b64decode(frame["data"])

    async def _pages(self, cursor: str | None, encoding: str) -> AsyncIterator[Json]:
        with contextlib.suppress(SandboxGoneError):
            while not self.native.lost:
                yield (page := self.page(cursor, encoding))
                cursor = page["nextCursor"]
                if page["eof"]:
                    return
                if not page["frames"]:
                    await asyncio.to_thread(self.native.chunks_after, self._read, 0.5)
                    await self.wait(0)

    def _collect(self) -> None:
        for chunk in [] if self._ended else self.native.chunks[self._read :]:
            self._read += 1
            for start in range(0, len(chunk.data), _FRAME_BYTES):
                self._frames.append((chunk.stream, chunk.data[start : start + _FRAME_BYTES]))

    def _first_kept(self) -> int:
        size = 0
        for index in reversed(range(len(self._frames))):
            size += len(self._frames[index][1])
            if size > _LOG_BYTES:
                return index + 1
        return 0


def _event(name: str, data: Json) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"
