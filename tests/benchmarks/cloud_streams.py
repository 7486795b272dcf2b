"""Whether a cloud provider's streams should carry ordinary calls, with 50 ms of latency.

Run `python -m tests.benchmarks.cloud_streams [PROVIDER...]`. A provider sets `Limits.fast_streams`
only if the ratio is clearly below 1.
"""

import contextlib
import statistics
import sys
import time

from sandplug import create_sandbox
from sandplug._wire.residents import resident_pool
from tests.benchmarks.measuring import markdown
from tests.benchmarks.round_trips import OPERATIONS, Relay
from tests.support.services import emulator_of

LATENCY = 0.05
MEASURED = ("execute", "read")


def ratio(state, pool, work, rounds):
    """The time through a resident shell over that of a request. The two take turns."""
    times = {None: [], pool: []}
    for _ in range(rounds + 1):
        for state.residents, seconds in times.items():
            began = time.monotonic()
            work()
            seconds.append(time.monotonic() - began)
    one_shot, streamed = (statistics.median(seconds[1:]) for seconds in times.values())
    return streamed / one_shot


def of_provider(name, rounds):
    with (
        emulator_of(name)() as emulator,
        contextlib.closing(Relay(int(emulator.url.rpartition(":")[2]))) as relay,
    ):
        emulator.url = relay.url
        with emulator.activated(), create_sandbox() as sb:
            sb.write("app.py", "x = 1\n")
            relay.delay, state = LATENCY, sb._state
            pool = resident_pool(state.abilities.streams, None)
            works = [lambda do=OPERATIONS[each]: do(sb) for each in MEASURED]
            return [f"{ratio(state, pool, work, rounds):.2f}" for work in works]


def measure(names=(), rounds=21):
    """A table for the manual."""
    names = names or ("runloop", "langsmith", "agentkit")
    rows = [(f"`{name}`", *of_provider(name, rounds)) for name in names]
    headings = ("Provider", *(f"`{name}`" for name in MEASURED))
    return markdown("Time over a stream, as a share of a request's", headings, rows)


if __name__ == "__main__":
    print(measure(sys.argv[1:]))
