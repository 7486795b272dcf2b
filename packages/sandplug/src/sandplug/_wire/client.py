"""Sends a script to the sandbox and gets its answer, whatever the transport loses on the way."""

from __future__ import annotations

import functools
import hashlib
import itertools
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._concurrency.drivers import Driver, on_asyncio
from .._errors import OutcomeUnknownError, ProviderError, SandboxError
from .._provider.connection import Reply, Request
from .._provider.translation import AmbiguousFailure
from .envelope import Call, Envelope
from .frames import Answer, Frame, Garbled, find_frame, malformed
from .residents import Resident
from .staging import pack
from .state import MAX_BODY_BYTES, SandboxState

T = TypeVar("T")
logger = logging.getLogger("sandplug.wire")

_PAUSES = (0, 0, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 2)  # The last one repeats.
_OUTAGE_SECONDS = 30.0  # How long an outage may last, for a call with no timeout of its own.
_RECEIPT_SECONDS = 5.0
_SMALL_WRITE = 2**15  # A pipe or socket takes this much without waiting for the other end.


class ScriptClient:
    """Sends calls, and repeats them until they get through. Claims make that safe."""

    def __init__(self, state: SandboxState, driver: Driver) -> None:
        self.state = state
        self.driver = driver

    async def send(self, call: Call) -> Answer:
        state = self.state
        state.check_shell()
        ledger = state.ledger
        envelope = Envelope(state, call, call.serial or ledger.open())
        try:
            await pack(self, envelope)
            if call.sweeps:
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
        sweep = self.state.ledger.take_sweep(force=True)
        if not sweep:
            return
        envelope = Envelope(self.state, Call("base.sh", (":",), seconds=10), 0)
        envelope.sweep = sweep
        try:
            await pack(self, envelope)
            await self._request(envelope, 0, math.inf)
        except Exception as error:
            logger.debug("Could not tidy up: %s", error)
            self.state.ledger.return_sweep(sweep)

    async def persist(
        self,
        attempt: Callable[[], Awaitable[T]],
        *,
        deadline: float = math.inf,
        changes: bool = False,
        outage: float = _OUTAGE_SECONDS,
    ) -> T:
        """Repeat something that is safe to repeat, until it gets through.

        It gives up at `deadline`, or after failing for `outage` seconds. Replies that arrive
        but make no sense show a lasting fault, and get only one round of pauses.
        """
        garbled = 0
        for tries in itertools.count():
            pause = _PAUSES[min(tries, len(_PAUSES) - 1)]
            try:
                return await attempt()
            except (ConnectionError, TimeoutError, Garbled, ProviderError) as error:
                hopeless = isinstance(error, ProviderError) and not error.retryable
                if hopeless and not (changes and (tries or isinstance(error, AmbiguousFailure))):
                    raise
                if not tries:
                    deadline = min(deadline, time.monotonic() + outage)
                garbled += isinstance(error, Garbled)
                if hopeless or garbled > len(_PAUSES) or time.monotonic() + pause >= deadline:
                    raise _given_up(error, changes) from error
                logger.debug("Asking again after %s", type(error).__name__)
            if pause:
                await self.driver.sleep(pause)
        raise AssertionError("unreachable")

    async def ask_provider(self, ask: Callable[[], T]) -> T:
        """Make a blocking call that is safe to repeat, such as one to the provider's file API."""
        seconds = (self.state.timeout or 3600) + self.state.limits.latency_seconds
        attempt = functools.partial(self.driver.call, ask, timeout=seconds)
        return await self.persist(attempt, deadline=time.monotonic() + seconds)

    def _async_run(self, request: Request) -> Callable[[], Awaitable[Reply]] | None:
        """The provider's own async call, if it has one for the running event loop."""
        abilities = self.state.abilities
        runner = abilities.any_loop or (abilities.asyncio if on_asyncio() else None)
        return functools.partial(runner.arun, request) if runner else None

    async def _exchange(self, envelope: Envelope) -> Answer:
        call, state = envelope.call, self.state
        deadline = call.deadline or (
            time.monotonic()
            + (call.allowance or state.timeout or math.inf)
            + state.limits.latency_seconds
        )

        has_own_deadline = (call.deadline or call.allowance or math.inf) < math.inf
        outage = math.inf if call.is_job and has_own_deadline else _OUTAGE_SECONDS

        async def page(skip: int) -> Frame:
            attempt = functools.partial(self._request, envelope, skip, deadline)
            return await self.persist(
                attempt, deadline=deadline, changes=call.changes, outage=outage
            )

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
        state, limits = self.state, self.state.limits
        state.check_open()
        work = state.timeout or 86400 if envelope.call.seconds is None else envelope.call.seconds
        seconds = min(
            min(work, limits.call_seconds or math.inf) + limits.latency_seconds,
            max(deadline - time.monotonic(), 1),
        )
        if not envelope.sent and (resident := await self._take_resident(envelope, seconds)):
            return find_frame(await self._ask_resident(resident, envelope, seconds), envelope.token)
        request = Request(
            command=envelope.command(skip),
            timeout=seconds,
            stdin=envelope.stdin,
            interruptible=envelope.call.is_job or not envelope.call.changes,
            user=state.user if limits.any_user else None,
        )
        envelope.sent += 1
        reply = await self.driver.call(
            functools.partial(state.connection.run, request),
            self._async_run(request),
            timeout=None if limits.reliable else seconds,
        )
        output = reply.output[: 2 * MAX_BODY_BYTES]
        try:
            data = output.encode(errors="replace") if isinstance(output, str) else output
            return find_frame(data, envelope.token)
        except Garbled as error:
            if error.arrived:
                state.narrow(error.arrived)
            raise

    async def _take_resident(self, envelope: Envelope, seconds: float) -> Resident | None:
        """Only a first copy goes to one. A repeat goes through `run`, which explains failures."""
        pool = self.state.residents
        # Where nothing crosses a network, a process's own stdin is the quicker way for bulk data.
        if not pool or envelope.is_staged or (envelope.stdin and self.state.limits.reliable):
            return None
        resident = pool.take()
        if not resident and pool.may_open:
            await self.driver.call(pool.open, timeout=seconds)
            resident = pool.take()
        return resident

    async def _ask_resident(self, resident: Resident, envelope: Envelope, seconds: float) -> bytes:
        pool, limits = self.state.residents, self.state.limits
        assert pool
        try:
            functions, line = envelope.for_resident()
            envelope.sent += 1
            exchange = functools.partial(
                resident.exchange,
                *(functions, line, envelope.token),
                timeout=seconds,
                receipt_seconds=_RECEIPT_SECONDS + len(line) / 2**17,
            )
            # A short write cannot hang and reads have timeouts, so no second thread need watch.
            may_hang = len(line) > _SMALL_WRITE and not limits.reliable
            output = await self.driver.call(exchange, timeout=seconds if may_hang else None)
        except BaseException as error:
            pool.drop(resident)
            if isinstance(error, SandboxError | OSError):  # The request may have arrived.
                raise ConnectionError(f"the stream broke: {error}") from error
            raise
        pool.give_back(resident)
        return output


def _given_up(error: Exception, changes: bool) -> Exception:
    reason = str(error).rstrip(".") or type(error).__name__
    if changes:
        return OutcomeUnknownError(
            f"No result came back from the sandbox ({reason}). The request took effect once or "
            "not at all: check before repeating it."
        )
    return ProviderError(f"No answer came back from the sandbox ({reason}).", retryable=True)
