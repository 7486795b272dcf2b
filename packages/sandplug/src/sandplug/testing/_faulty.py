"""A sandbox whose line to its provider fails on demand."""

from __future__ import annotations

import collections
import dataclasses
import random
import threading
from collections.abc import Callable
from typing import Any

from .._errors import ConfigError
from .._ops import arguments
from .._provider.connection import Connection, Reply, Request
from .._sandbox import Sandbox
from .._wire.state import SandboxState

_Send = Callable[[], Reply]
_Fault = Callable[[_Send], Reply]


class FaultySandbox(Sandbox):
    """A second handle on `sandbox`, whose requests and replies get lost on the way.

    The faults strike between the core and the provider, as a network's do. Those that a method
    orders strike the next requests, in the order given. Closing it leaves `sandbox` as it is.

    Args:
        loss: The share of calls to lose at random: half before they run, and half after.
        seed: For that randomness.
        latency: How long a call may take beyond its work before it counts as lost. The default
            is the provider's.
    """

    def __init__(
        self, sandbox: Sandbox, *, loss: float = 0.0, seed: int = 0, latency: float | None = None
    ) -> None:
        if not isinstance(sandbox, Sandbox):
            raise ConfigError("FaultySandbox takes a Sandbox. Sandbox.wrap(backend) makes one.")
        if not isinstance(loss, int | float) or not 0 <= loss <= 1:
            raise ConfigError(f"loss is a share from 0 to 1, such as 0.3, not {loss!r}.")
        sound = sandbox._state
        sound.check_open()
        self._line = _Line(sound.connection, loss, seed, latency)
        state = SandboxState(
            self._line,
            sound.capabilities,
            timeout=sound.timeout,
            workdir=sound.workdir,
            env=sound.env,
            # No native way round the line, so that all traffic meets the faults.
            abilities=dataclasses.replace(
                sound.abilities, any_loop=None, asyncio=None, jobs=None, streams=None, transfer=None
            ),
        )
        state.user = sound.user
        super().__init__(state, sandbox._subject)
        self._sound = sandbox

    @property
    def uri(self) -> str:
        """That of the sandbox behind it. Attaching to it gives a sound line."""
        return self._sound.uri

    @property
    def faults(self) -> int:
        """How many faults have struck, so that a test can check that it met them."""
        return self._line.struck

    def lose_requests(self, count: int = 1) -> None:
        """The next requests never arrive."""
        self._line.order(_lose_request, count)

    def lose_replies(self, count: int = 1) -> None:
        """The next requests take effect, and their replies are lost."""
        self._line.order(_lose_reply, count)

    def repeat_requests(self, count: int = 1) -> None:
        """The next requests arrive twice, as when a proxy or an SDK sends them again."""
        self._line.order(_repeat, count)

    def clip_replies(self, count: int = 1) -> None:
        """The next replies silently lose their second half."""
        self._line.order(_clip, count)

    def stall(self, count: int = 1) -> None:
        """The next requests are held, without an answer, until `heal` or `close`."""
        self._line.order(self._line.hold, count)

    def fail(self, error: Exception, count: int = 1) -> None:
        """The next requests are refused with `error`, such as a `SandboxGoneError`."""
        if not isinstance(error, Exception):
            raise ConfigError(f"fail takes an exception, such as AuthError('no'), not {error!r}.")

        def refuse(send: _Send) -> Reply:
            raise error

        self._line.order(refuse, count)

    def heal(self) -> None:
        """End all faults, the random ones too. Requests that are held are dropped."""
        self._line.heal()

    def _close(self) -> None:
        self.heal()
        super()._close()


class _Line(Connection):
    """Passes requests on to a sound connection, or lets a fault strike them."""

    def __init__(self, sound: Connection, loss: float, seed: int, latency: float | None) -> None:
        self.id, self.native, self.struck = sound.id, sound.native, 0
        # A reliable provider's latency leaves no room for asking again.
        usual = max(sound.limits.latency_seconds, Connection.limits.latency_seconds)
        seconds = usual if latency is None else arguments.seconds(latency, "latency")
        self.limits = dataclasses.replace(sound.limits, reliable=False, latency_seconds=seconds)
        self._sound, self._loss, self._random = sound, loss, random.Random(seed)
        self._orders: collections.deque[list[Any]] = collections.deque()
        self._lock = threading.Lock()
        self._healed = threading.Event()

    def run(self, request: Request) -> Reply:
        fault = self._next_fault()
        return fault(lambda: self._sound.run(request)) if fault else self._sound.run(request)

    def destroy(self) -> None:
        """The sandbox belongs to the sound handle."""

    def order(self, fault: _Fault, count: int) -> None:
        with self._lock:
            self._orders.append([fault, arguments.count(count, "count", least=1)])
            self._healed.clear()

    def heal(self) -> None:
        with self._lock:
            self._orders.clear()
            self._loss = 0
            self._healed.set()

    def hold(self, send: _Send) -> Reply:
        self._healed.wait()
        return _lose_request(send)

    def _next_fault(self) -> _Fault | None:
        with self._lock:
            if self._orders:
                fault: _Fault = self._orders[0][0]
                self._orders[0][1] -= 1
                if not self._orders[0][1]:
                    self._orders.popleft()
            elif self._random.random() < self._loss:
                fault = self._random.choice((_lose_request, _lose_reply))
            else:
                return None
            self.struck += 1
            return fault


def _lose_request(send: _Send) -> Reply:
    raise ConnectionError("FaultySandbox lost the request")


def _lose_reply(send: _Send) -> Reply:
    send()
    raise ConnectionError("FaultySandbox lost the reply")


def _repeat(send: _Send) -> Reply:
    send()
    return send()


def _clip(send: _Send) -> Reply:
    output = send().output
    return Reply(output[: len(output) // 2])
