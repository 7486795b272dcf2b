"""How many round trips each cloud provider waits for, in each operation.

A relay in front of the emulator delays whatever the client sends. The time that this adds, over
the delay, is the count. So it holds for requests and for messages on a stream alike, and leaves out
what runs in the background. Run `python -m tests.benchmarks.round_trips [PROVIDER...]`.
"""

import contextlib
import queue
import socket
import sys
import threading
import time

from sandplug import create_sandbox
from sandplug._config.plugins import provider_names
from tests.benchmarks.measuring import markdown
from tests.support import guard  # noqa: F401
from tests.support.services import emulator_of

OPERATIONS = {
    "execute": lambda sb: sb.execute("cat app.py"),
    "read": lambda sb: sb.read("app.py"),
    "write": lambda sb: sb.write("other.py", "y = 2\n"),
    "edit": lambda sb: sb.edit("app.py", "x =", "x = 1 +"),
    "ls": lambda sb: sb.ls(),
    "glob": lambda sb: sb.glob("**/*.py"),
    "grep": lambda sb: sb.grep("x ="),
}


class Relay:
    """Passes connections on to a loopback port. What clients send arrives `delay` seconds late."""

    def __init__(self, port):
        self.delay = 0.0
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        in_thread(self._accept)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._target)
                for source, target in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    on_the_way = queue.SimpleQueue()
                    in_thread(self._take, source, on_the_way, source is client)
                    in_thread(deliver, on_the_way, target)

    def _take(self, source, on_the_way, is_delayed):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                on_the_way.put((time.monotonic() + (self.delay if is_delayed else 0), data))
        on_the_way.put(None)


def deliver(on_the_way, target):
    with contextlib.suppress(OSError):
        for due, data in iter(on_the_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def count(relay, work, *, delay=0.25, rounds=3):
    def least_seconds(delay):
        relay.delay, times = delay, []
        for _ in range(rounds):
            began = time.monotonic()
            work()
            times.append(time.monotonic() - began)
        return min(times)

    work()  # The first call may open a connection or a stream.
    direct = least_seconds(0)
    try:
        return round((least_seconds(delay) - direct) / delay)
    finally:
        relay.delay = 0


def of_provider(name, **options):
    with (
        emulator_of(name)() as emulator,
        contextlib.closing(Relay(int(emulator.url.rpartition(":")[2]))) as relay,
    ):
        emulator.url = relay.url  # Also for the addresses that it hands out.
        with emulator.activated(), create_sandbox() as sb:
            sb.write("app.py", "x = 1\n")
            return [count(relay, lambda do=do: do(sb), **options) for do in OPERATIONS.values()]


def measure(names=()):
    """A table for the manual."""
    names = names or [name for name in provider_names() if emulator_of(name)]
    rows = [(f"`{name}`", *map(str, of_provider(name))) for name in names]
    headings = ("Provider", *(f"`{name}`" for name in OPERATIONS))
    return markdown("Round trips for each operation", headings, rows)


if __name__ == "__main__":
    print(measure(sys.argv[1:]))
