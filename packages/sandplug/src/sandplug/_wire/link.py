"""Sends a script to the sandbox and gets its answer, whatever the transport loses on the way."""

from __future__ import annotations

import functools
import hashlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from .._drivers import Driver
from .._errors import OutcomeUnknownError, ProviderError
from .._provider.connection import Request
from .channel import MAX_BODY_BYTES, Channel
from .envelope import Call, Envelope
from .frames import Answer, Frame, Garbled, Unexplained, find_frame, malformed
from .scripts import Word
from .staging import pack

T = TypeVar("T")
logger = logging.getLogger("sandplug.wire")

_PAUSES = (0, 0, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 2)


class Link:
    """A channel and the driver to work it with. Every operation takes one."""

    def __init__(self, channel: Channel, driver: Driver) -> None:
        self.channel = channel
        self.driver = driver

    async def look(self, script: str, *words: Word) -> Answer:
        """Run a function that changes nothing. Its answer may be longer than one reply."""
        return await self.send(Call(script, ("paged", *words)))

    async def change(
        self, script: str, *words: Word, payload: bytes | Iterable[bytes] = b""
    ) -> Answer:
        """Run a function at most once. Its answer is short."""
        return await self.send(Call(script, ("change", *words), payload=payload, changes=True))

    async def send(self, call: Call) -> Answer:
        channel = self.channel
        channel.check_shell()
        ledger = channel.ledger
        envelope = Envelope(channel, call, call.serial or ledger.open())
        try:
            await pack(self, envelope)
            if envelope.can_sweep:
                envelope.sweep = ledger.take_sweep()
            answer = await self._exchange(envelope)
            ledger.has_claimed |= envelope.claims and not answer.code
            return answer
        except BaseException:
            if envelope.sweep:
                ledger.return_sweep(envelope.sweep)
            raise
        finally:
            if not call.serial:
                ledger.settle(envelope.serial, claimed=envelope.claims)
                if envelope.has_files:
                    ledger.discard(envelope.serial, large=True)

    async def tidy(self) -> None:
        """Remove what the sandbox keeps for finished requests now, if one quick try can."""
        sweep = self.channel.ledger.take_sweep(force=True)
        if not sweep:
            return
        envelope = Envelope(self.channel, Call("state.sh", ("reply", ":"), seconds=10), 0)
        envelope.sweep = sweep
        try:
            await pack(self, envelope)
            await self._request(envelope, 0, math.inf)
        except Exception as error:
            logger.debug("Could not tidy up: %s", error)
            self.channel.ledger.return_sweep(sweep)

    async def persist(
        self,
        attempt: Callable[[], Awaitable[T]],
        *,
        deadline: float = math.inf,
        changes: bool = False,
    ) -> T:
        """Repeat something that is safe to repeat, until it gets through."""
        for tries, pause in enumerate((*_PAUSES, None)):
            try:
                return await attempt()
            except (ConnectionError, TimeoutError, Garbled, ProviderError) as error:
                hopeless = isinstance(error, ProviderError) and not error.retryable
                if hopeless and not (changes and (tries or isinstance(error, Unexplained))):
                    raise
                if hopeless or pause is None or time.monotonic() + pause >= deadline:
                    raise _given_up(error, changes) from error
                logger.debug("Asking again after %s", type(error).__name__)
            if pause:
                await self.driver.sleep(pause)
        raise AssertionError("unreachable")

    async def transfer(self, move: Callable[[], T]) -> T:
        """Make a call to the provider's file API."""
        seconds = (self.channel.timeout or 3600) + self.channel.limits.latency_seconds
        attempt = functools.partial(self.driver.call, move, timeout=seconds)
        return await self.persist(attempt, deadline=time.monotonic() + seconds)

    async def _exchange(self, envelope: Envelope) -> Answer:
        call, channel = envelope.call, self.channel
        deadline = call.deadline or (
            time.monotonic()
            + (call.allowance or channel.timeout or math.inf)
            + channel.limits.latency_seconds
        )

        async def page(skip: int) -> Frame:
            attempt = functools.partial(self._request, envelope, skip, deadline)
            return await self.persist(attempt, deadline=deadline, changes=call.changes)

        for _ in range(3):
            first = frame = await page(0)
            if first.total > MAX_BODY_BYTES:
                raise malformed("an answer of a size")
            envelope.has_files |= bool(first.digest)
            body = first.page
            while len(body) < first.total and frame.digest == first.digest:
                if len(frame.page) < 256:
                    raise malformed("a page")
                frame = await page(len(body))
                body += frame.page
            digest = hashlib.md5(body, usedforsecurity=False) if first.digest else None
            if not digest or digest.hexdigest().encode() == first.digest:
                try:
                    return Answer.parse(body, envelope.token, raw=first.raw)
                except Garbled:
                    continue
        raise _given_up(Garbled("its answer kept changing"), call.changes)

    async def _request(self, envelope: Envelope, skip: int, deadline: float) -> Frame:
        """Send one copy of a request."""
        channel, limits = self.channel, self.channel.limits
        channel.check_open()
        work = channel.timeout or 86400 if envelope.call.seconds is None else envelope.call.seconds
        seconds = min(
            min(work, limits.call_seconds or math.inf) + limits.latency_seconds,
            max(deadline - time.monotonic(), 1),
        )
        request = Request(
            command=envelope.command(skip),
            timeout=seconds,
            stdin=envelope.stdin,
            interruptible=envelope.call.is_job or not envelope.call.changes,
        )
        envelope.sent += 1
        reply = await self.driver.call(
            functools.partial(channel.connection.run, request),
            channel.arun and functools.partial(channel.arun, request),
            timeout=None if limits.reliable else seconds,
        )
        output = reply.output[: 2 * MAX_BODY_BYTES]
        try:
            data = output.encode(errors="replace") if isinstance(output, str) else output
            return find_frame(data, envelope.token)
        except Garbled as error:
            if error.arrived:
                channel.narrow(error.arrived)
            raise


def _given_up(error: Exception, changes: bool) -> Exception:
    reason = str(error).rstrip(".") or type(error).__name__
    if changes:
        return OutcomeUnknownError(
            f"No result came back from the sandbox ({reason}). The request took effect once or "
            "not at all: check before repeating it."
        )
    return ProviderError(f"No answer came back from the sandbox ({reason}).", retryable=True)
