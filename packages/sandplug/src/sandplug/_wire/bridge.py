"""Gives a job the provider's own terminal, where the image has no program that could make one.

The job only has pipes. Two threads of this client join them to a stream with a terminal, so other
clients can use the process as any other, for as long as this one lives.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence

from .._provider.abilities import Stream, SupportsStreams

# Not cat: BusyBox's splices from a socket, and locks the pipe's reader out while it waits.
_PIPES = 'dd bs=65536 if="$0/input" & exec dd bs=65536 >"$0/screen"'
_TERMINAL = 'SANDPLUG_FOLDER=$(cat "$0/folder") exec /bin/sh "$0/script" in_terminal'


def connect(
    streams: SupportsStreams,
    as_user: Callable[[Sequence[str]], Sequence[str]],
    folder: str,
    size: tuple[int, int],
) -> None:
    """Start the command of the job in `folder`. This blocks until both streams are open."""
    pipes = streams.open_stream(as_user(["/bin/sh", "-c", _PIPES, folder]))
    try:
        terminal = streams.open_stream(as_user(["/bin/sh", "-c", _TERMINAL, folder]), pty=size)
    except BaseException:
        pipes.close()
        raise
    for ends in ((terminal, pipes), (pipes, terminal)):
        threading.Thread(target=_copy, args=ends, name="sandplug-terminal", daemon=True).start()


def _copy(source: Stream, target: Stream) -> None:
    with contextlib.closing(target), contextlib.suppress(Exception):
        while data := source.read(None):
            target.write(data)
