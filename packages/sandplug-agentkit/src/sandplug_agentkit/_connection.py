"""The core's handle on one AgentKit sandbox."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import httpx

from sandplug import Skill, UnsupportedError
from sandplug.provider import (
    Capabilities,
    Connection,
    Limits,
    PerProcess,
    Reply,
    Request,
    Stream,
    StreamLease,
    SupportsAsync,
    SupportsExtend,
    SupportsPause,
    SupportsPreparation,
    SupportsSkills,
    SupportsSnapshot,
    SupportsStreams,
    SupportsTransfer,
    TextStream,
)

from . import _loop, _snapshots
from ._bash import Shells, call
from ._control import ControlPlane
from ._gateway import Gateway, GatewayError, read
from ._http import as_objects, as_text
from ._options import AgentKitOptions
from ._session import Record, Session


@dataclass(frozen=True)
class Native:
    """`Sandbox.native`. AgentKit has no client object here, so only the ids are public."""

    session_id: str | None
    tool_id: str | None
    _connection: EndpointConnection = field(repr=False)


class EndpointConnection(
    Connection,
    SupportsAsync,
    SupportsPreparation,
    SupportsSkills,
    SupportsStreams,
    SupportsTransfer,
):
    """A sandbox that is known only by its URL, and that someone else ends."""

    limits = Limits(reply_bytes=2 * 2**20)
    session: Session | None = None

    def __init__(self, sandbox_id: str, url: str | None, options: AgentKitOptions) -> None:
        self.id = sandbox_id
        self.native = Native(None, None, self)
        api_key = options.api_key.get_secret_value() if options.api_key else ""
        self.gateway = Gateway(sandbox_id, url, self.session, api_key)
        self._shells = PerProcess(lambda: Shells(self.gateway, self.limits.reply_bytes))
        self._gone = self.closed = False
        self._options = options
        self._has_shell = True if options.require_shell else None

    @classmethod
    def to(cls, url: str, options: AgentKitOptions) -> Self:
        """Its id stays the same when the URL's token changes."""
        place = httpx.URL(url).copy_remove_param("Authorization")
        return cls(f"endpoint-{hashlib.sha256(str(place).encode()).hexdigest()[:16]}", url, options)

    def prepare(self) -> Capabilities:
        options = self._options
        if self._has_shell is None:
            if self.session and self.paused:
                self.session.resume()
                self.gateway.move_to(None)
            try:
                warm = self._shells.get().warm
                _loop.run(lambda: self.gateway.when_ready(warm, options.ready_timeout))
                self._has_shell = True
            except UnsupportedError:
                if options.env or options.workdir:
                    raise
                self._has_shell = False
        return dataclasses.replace(options.capabilities, shell=self._has_shell)

    def tool_type(self) -> str | None:
        return self._options.tool_type

    def run(self, request: Request) -> Reply:
        return Reply(_loop.run(functools.partial(self._shells.get().run, request)))

    async def arun(self, request: Request) -> Reply:
        return Reply(await _loop.arun(functools.partial(self._shells.get().run, request)))

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        if pty:
            raise UnsupportedError("AgentKit's terminals carry only text, and run only a shell.")
        shells, lease = self._shells.get(), StreamLease(self)
        shell, reply = _loop.run(lambda: shells.start(TextStream.command(argv, lease)))
        return TextStream(
            shells.follow(shell, reply),
            lambda text: _loop.run(lambda: shells.write(shell, text)),
            lease,
            release=lambda: _loop.run(lambda: shells.release(shell)),
        )

    def put_file(self, path: str, data: bytes) -> None:
        form = {"data": {"path": path}, "files": {"file": ("piece", data)}}
        _loop.run(lambda: call(self.gateway, "POST", "/v1/file/upload", **form))

    def get_file(self, path: str, limit: int) -> bytes:
        async def download() -> bytes:
            query = [("path", path)]
            async with self.gateway.open("GET", "/v1/file/download", query=query) as response:
                return await read(response, limit)

        return _loop.run(download)

    def list_skills(self, directories: Sequence[str]) -> list[Skill] | None:
        query = [("path", directory) for directory in directories]
        try:
            data = _loop.run(lambda: call(self.gateway, "GET", "/v1/skills", query=query))
        except GatewayError as error:
            # No such route, or a folder that it cannot list. A scan then says what is wrong.
            if error.no_route or (directories and error.status in (200, 400, 404, 422, 500)):
                return None
            raise
        if not isinstance(data.get("skills"), list):
            return None
        return [
            Skill(*(as_text(skill.get(name)) for name in ("name", "description", "path")))
            for skill in as_objects(data["skills"])
        ]

    def destroy(self) -> None:
        """It is not ours to end."""

    def close(self) -> None:
        self.closed, shells = True, self._shells.take()

        async def close() -> None:
            if shells:
                await shells.aclose(gone=self._gone)
            await self.gateway.aclose()

        if shells or self.gateway.in_use:
            _loop.run(close)


class SessionConnection(EndpointConnection, SupportsExtend, SupportsPause, SupportsSnapshot):
    """A Session that the control plane manages."""

    session: Session

    def __init__(
        self, control: ControlPlane, session: Session, record: Record, options: AgentKitOptions
    ) -> None:
        self.session = session
        super().__init__(session.id, session.url_in(record), options)
        self.control = control
        service = control.service
        self.paused = record.paused
        self.native = Native(session.id, service.tool_id, self)
        self.location = service.location

    def tool_type(self) -> str:
        return self._options.tool_type or self.control.tool_type()

    def destroy(self) -> None:
        self.session.delete()
        self._gone = True

    def extend(self, ttl: float) -> None:
        self.session.extend(ttl)

    def pause(self) -> None:
        self.session.pause()
        self.gateway.move_to(None)

    def resume(self) -> None:
        self.session.resume()
        self.gateway.move_to(None)

    def snapshot(self) -> str:
        self.session.describe()
        return _snapshots.save(self.control, self.id)
