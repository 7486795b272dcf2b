"""Streams straight to a terminal's relay, on which a keystroke and its echo start no process.

A tap is only a short cut. It takes the claims and gives the offsets that the scripts do, so a
call that it declines or loses goes on through them. `terminal.py` describes the requests.
"""

from __future__ import annotations

import binascii
import time

from .._errors import SandboxError
from .._provider.abilities import SupportsStreams
from . import scripts
from .pools import Channel, Pool

MOST_TYPED_BYTES = 512  # A pipe takes this much at once or not at all.
_PATIENCE_SECONDS = 5.0
_MOST_REPLY_BYTES = 2**18
_MOST_TERMINALS = 64
# It hands its input and output to the relay, and stays until the relay is done with them.
_CONNECT = """
import os, socket, struct, sys
os.chdir(sys.argv[1])
relay = socket.socket(socket.AF_UNIX)
relay.connect("tap")
relay.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("2i", 0, 1))])
relay.recv(1)
"""


class Tap(Channel):
    def ask(self, request: bytes, data: bytes, wait: float) -> bytes | None:
        """The answer, or `None` if the relay declines. After any error, close this tap."""
        self._stream.write(b"%b %d %b\n" % (request, len(data), binascii.hexlify(data)))
        deadline, reply = time.monotonic() + wait + _PATIENCE_SECONDS, b""
        while not reply.endswith(b"\n"):
            chunk = self._stream.read(max(deadline - time.monotonic(), 0))
            if not chunk or len(reply := reply + chunk) > _MOST_REPLY_BYTES:
                raise ConnectionError("the tap has ended or is out of step")
        self.has_served = True
        if reply == b"-\n":
            return None
        length, _, encoded = reply[:-1].partition(b" ")
        if len(answer := binascii.unhexlify(encoded)) != int(length):
            raise ConnectionError("a part of the tap's answer is missing")
        return answer


class Taps:
    """The taps of one handle, on the terminals that it has typed into."""

    def __init__(self, streams: SupportsStreams, user: str | None) -> None:
        self._streams = streams
        self._user = user
        self._pools: dict[str, Pool[Tap]] = {}

    def __contains__(self, job: str) -> bool:
        return job in self._pools

    def add(self, job: str, folder: str) -> None:
        """The job has a relay that takes taps. None is opened until something more is typed."""
        argv = scripts.as_user(self._user, ["python3", "-ISc", _CONNECT, folder])
        self._pools.setdefault(job, Pool(lambda: Tap(self._streams.open_stream(argv))))
        for name in list(self._pools)[:-_MOST_TERMINALS]:
            self._forget(name)

    def type(self, job: str, client: str, serial: int, data: bytes) -> bool:
        """Whether it is known to have arrived. If not, ask again under the same claim."""
        request = b"type %b %d" % (client.encode(), serial)
        return self._ask(job, request, data, 0, may_open=True) is not None

    def read(self, job: str, offset: int, wait: float) -> bytes | None:
        """The output from `offset` on, or `None` if the job's files have to be asked."""
        return self._ask(job, b"read %d %.3f" % (offset, wait), b"", wait, may_open=False)

    def drop_idle(self) -> None:
        for pool in list(self._pools.values()):
            pool.drop_idle()

    def close(self) -> None:
        for job in list(self._pools):
            self._forget(job)

    def _ask(
        self, job: str, request: bytes, data: bytes, wait: float, *, may_open: bool
    ) -> bytes | None:
        if not (pool := self._pools.get(job)):
            return None
        if not (tap := pool.take()) and may_open:
            pool.open()
            tap = pool.take()
        if not tap:
            return None
        try:
            answer = tap.ask(request, data, wait)
        except BaseException as error:
            pool.drop(tap)
            if not isinstance(error, SandboxError | OSError | ValueError):
                raise
            return None
        pool.give_back(tap)
        return answer

    def _forget(self, job: str) -> None:
        if pool := self._pools.pop(job, None):
            pool.close()
