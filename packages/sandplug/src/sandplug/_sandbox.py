"""The class that users hold."""

from __future__ import annotations

from typing import Any, Self

from . import _wrapping
from ._closing import Closing
from ._drivers import ASYNC, BLOCKING, drive
from ._errors import UnsupportedError
from ._ops import (
    abilities,
    arguments,
    code,
    commands,
    editing,
    listing,
    processes,
    reading,
    searching,
    skills,
    transfer,
    writing,
)
from ._ownership import Holding
from ._provider.base import Capabilities
from ._provider.connection import Limits
from ._provider.options import MAX_ARGUMENT_BYTES
from ._spec import format_uri
from ._twins import Linked, twins
from ._wire.channel import Channel
from ._wire.link import Link


class Sandbox(Linked, Closing):
    """Commands and files in one sandbox. Get one from `create_sandbox`, `open_sandbox` or `wrap`.

    Each method has an async twin whose name starts with `a`. All are safe to use from many
    threads or tasks at once. Relative paths start at `workdir`, and returned paths are absolute.
    """

    def __init__(self, channel: Channel, holding: Holding | None, *, is_new: bool) -> None:
        self._channel = channel
        self._holding = holding
        self._is_new = is_new
        self._blocking = Link(channel, BLOCKING)
        self._async = Link(channel, ASYNC)
        self._provider_name = holding.provider.name if holding else "wrapped"

    @classmethod
    def wrap(
        cls,
        backend: Any,
        *,
        max_command_bytes: int = MAX_ARGUMENT_BYTES,
        max_reply_bytes: int = 4 * 2**20,
        max_call_seconds: float | None = None,
        timeout: float = 600,
    ) -> Self:
        """Make a full sandbox of any object with `id` and `execute(command)`.

        Its reply needs `.output` and `.exit_code`. `aexecute` is used where present, and `timeout`
        is passed if the method names it. A `ConnectionError` counts as a lost request or reply.
        The backend is called from worker threads, and is never closed or destroyed.

        Args:
            max_command_bytes: The longest command that the backend takes; at least 4096.
            max_reply_bytes: The longest output that it returns whole; at least 1024.
            max_call_seconds: How long it lets a call last, if it has a limit.
            timeout: For calls that pass none.
        """
        limits = Limits(
            command_bytes=arguments.count(max_command_bytes, "max_command_bytes", least=4096),
            reply_bytes=arguments.count(max_reply_bytes, "max_reply_bytes", least=1024),
            call_seconds=arguments.seconds(max_call_seconds or 0, "max_call_seconds") or None,
            latency_seconds=6,
        )
        connection = _wrapping.connect(backend, limits)
        capabilities = Capabilities(attach=False, isolated=False)
        channel = Channel(connection, capabilities, timeout=arguments.seconds(timeout))
        return cls(channel, None, is_new=False)

    def __repr__(self) -> str:
        return f"<Sandbox {self.provider} {self.id}{' closed' * self._channel.closed}>"

    @property
    def id(self) -> str:
        """The provider's name for this sandbox."""
        return self._channel.connection.id

    @property
    def provider(self) -> str:
        """The provider's name in config strings, or `wrapped`."""
        return self._provider_name

    @property
    def uri(self) -> str:
        """A config string that attaches to this sandbox from any process. It holds no secret."""
        if not self._holding:
            raise UnsupportedError("A wrapped backend has no uri: only its owner can reach it.")
        return format_uri(self._holding.provider, self.id, self._channel.connection.location)

    @property
    def workdir(self) -> str:
        """Where commands and relative paths start. A wrapped backend is asked on first use."""
        if self._channel.workdir is None:
            self._channel.workdir = self.stat(".").path
        return self._channel.workdir

    @property
    def capabilities(self) -> Capabilities:
        """What this sandbox can do beyond commands and files."""
        return self._channel.capabilities

    @property
    def is_new(self) -> bool:
        """Whether the sandbox was created for this handle, rather than attached to."""
        return self._is_new

    @property
    def native(self) -> Any:
        """The vendor's own handle, or the wrapped backend."""
        return self._channel.connection.native

    execute, aexecute = twins(commands.execute)
    run, arun = twins(commands.run)
    spawn, aspawn = twins(processes.spawn)
    process, aprocess = twins(processes.process)
    run_code, arun_code = twins(code.run_code)

    read, aread = twins(reading.read)
    read_bytes, aread_bytes = twins(reading.read_bytes)
    write, awrite = twins(writing.write)
    edit, aedit = twins(editing.edit)
    ls, als = twins(listing.ls)
    glob, aglob = twins(listing.glob)
    grep, agrep = twins(searching.grep)
    stat, astat = twins(listing.stat)
    mkdir, amkdir = twins(writing.mkdir)
    remove, aremove = twins(writing.remove)
    upload, aupload = twins(transfer.upload)
    download, adownload = twins(transfer.download)

    list_skills, alist_skills = twins(skills.list_skills)
    load_skill, aload_skill = twins(skills.load_skill)

    snapshot, asnapshot = twins(abilities.snapshot)
    endpoint, aendpoint = twins(abilities.endpoint)
    extend, aextend = twins(abilities.extend)
    pause, apause = twins(abilities.pause)
    resume, aresume = twins(abilities.resume)

    def close(self) -> None:
        """Destroy a sandbox that this handle created and does not keep; else only disconnect."""
        drive(BLOCKING.finish(self._close))

    async def aclose(self) -> None:
        await ASYNC.finish(self._close)

    def destroy(self) -> None:
        """End the sandbox, whoever created it. For a wrapped backend this is `close`."""
        drive(BLOCKING.finish(self._destroy))

    async def adestroy(self) -> None:
        await ASYNC.finish(self._destroy)

    def _close(self) -> None:
        if not (self._channel.closed or (self._holding and self._holding.owned)):
            drive(self._blocking.tidy())
        self._channel.closed = True
        if self._holding:
            self._holding.close()

    def _destroy(self) -> None:
        if self._holding:
            self._channel.closed = True
            self._holding.destroy()
        else:
            self._close()
