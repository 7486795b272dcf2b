"""Many sandboxes under random cancellation and killed owners. Prints what is left, as JSON.

python -m tests.lifecycle.soak [SANDBOXES] [OPERATIONS] [SEED]
"""

import asyncio
import collections
import contextlib
import ctypes
import json
import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import anyio

import sandplug
from tests.lifecycle.helpers import leftovers

SPECS = ("local?engine=bwrap", "local?engine=unshare")
OPERATIONS_PER_KILLED_OWNER = 200
OWNER = """
import sys, sandplug
print(flush=True)
for _ in range(20):
    sandplug.open_sandbox(sys.argv[1]).execute("setsid sleep 900 & sleep 0.05")
sys.stdin.read()
"""


class Soak:
    def __init__(self, seed, pool):
        self.random = random.Random(seed)
        self.pool = pool
        self.sessions = sandplug.Sessions("local")
        self.keys = set()
        self.tally = collections.Counter()

    async def work(self, sb, operations):
        """Whatever is cancelled, no command runs twice and no file is ever half written."""
        kinds = {
            self.append: 25,
            self.rewrite: 15,
            self.edit: 10,
            self.read: 15,
            self.search: 10,
            self.background: 5,
            self.time_out: 3,
            self.attach: 5,
            self.forward: 3,
            self.lease: 4,
            self.create: 3,
            self.acquire: 2,
        }
        await sb.awrite("file", "0" + "x" * 50_000)
        await sb.awrite("log", "")
        finished = set()
        for number in range(operations):
            (kind,) = self.random.choices(list(kinds), list(kinds.values()))
            done = await self.perhaps_cancel(kind, sb, number)
            self.tally["finished" if done else "cancelled"] += 1
            if done and kind == self.append:
                finished.add(str(number))
        logged = (await sb.aread("log", limit=operations + 1)).text.split()
        assert len(logged) == len(set(logged)) and finished <= set(logged)

    async def perhaps_cancel(self, kind, *arguments):
        delay = 10 ** self.random.uniform(-4, 0) if self.random.random() < 0.3 else 600
        if self.random.random() < 0.5:
            with anyio.move_on_after(delay) as scope:
                await kind(*arguments)
            done = not scope.cancelled_caught
        else:
            task = asyncio.ensure_future(kind(*arguments))
            await asyncio.wait([task], timeout=delay)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
            done = not task.cancelled()
        assert done or delay < 600, f"{kind.__name__} hung"
        return done

    async def append(self, sb, number):
        assert (await sb.aexecute(f"echo {number} >> log; echo ok")).output == "ok\n"

    async def rewrite(self, sb, number):
        await sb.awrite("file", "0" + "xy"[number % 2] * 50_000)

    async def edit(self, sb, number):
        assert await sb.aedit("file", "0", "0") == 1

    async def read(self, sb, number):
        assert await sb.aread_bytes("file") in (b"0" + b"x" * 50_000, b"0" + b"y" * 50_000)

    async def search(self, sb, number):
        assert len(await sb.agrep("0", "file")) == 1
        assert "/workspace/log" in [info.path for info in await sb.aglob("l*")]

    async def background(self, sb, number):
        process = await sb.aspawn("setsid sleep 900 & sleep 900")
        if number % 4:
            await process.akill()

    async def time_out(self, sb, number):
        assert (await sb.aexecute("setsid sleep 900 & wait", timeout=0.05)).timed_out

    async def attach(self, sb, number):
        async with sandplug.create_sandbox(sb.uri) as again:
            await self.read(again, number)

    async def forward(self, sb, number):
        port = int((await sb.aendpoint(8000 + number % 3)).url.rpartition(":")[2])
        with contextlib.suppress(OSError, anyio.BrokenResourceError):
            async with await anyio.connect_tcp("127.0.0.1", port) as stream:
                await stream.send(b"nobody listens")

    async def lease(self, sb, number):
        self.keys.add(key := str(number % 5))
        with contextlib.suppress(sandplug.SandboxBusyError):
            async with self.sessions.lease(key) as leased:
                await leased.awrite(key, "")
                assert [info.path for info in await leased.aglob("[0-9]")] == [f"/workspace/{key}"]

    async def create(self, sb, number):
        async with sandplug.create_sandbox(self.random.choice(SPECS)) as fresh:
            await fresh.aexecute("setsid sleep 900 &")

    async def acquire(self, sb, number):
        async with self.pool.acquire() as warm:
            await warm.arun(["mkdir", "used"], check=True)

    async def kill_owners(self, count):
        for _ in range(count):
            command = [sys.executable, "-c", OWNER, self.random.choice(SPECS)]
            async with await anyio.open_process(command, stderr=None) as owner:
                await owner.stdout.receive()
                await anyio.sleep(self.random.uniform(0.05, 0.8))
                owner.kill()
            self.tally["killed owners"] += 1
            await sandplug.areap("local")


async def churn(sandboxes, operations, seed):
    async with sandplug.SandboxPool("local", 2) as pool:
        soak = Soak(seed, pool)
        held = await asyncio.gather(
            *(sandplug.aopen_sandbox(SPECS[n % 2], keep=n % 3 == 0) for n in range(sandboxes))
        )
        soak.tally["at once"] = len({sb.id for sb in held})
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(soak.kill_owners(operations // OPERATIONS_PER_KILLED_OWNER))
                for sb in held:
                    group.create_task(soak.work(sb, operations // sandboxes))
        finally:
            await asyncio.gather(*(sb.adestroy() for sb in held))
            await asyncio.gather(*map(soak.sessions.aend, soak.keys))
    return soak.tally


def children():
    """Every orphan among our descendants becomes our child, so none can hide."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    living = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, fields = path.read_text(errors="replace").rpartition(")")
            if int(fields.split()[1]) == os.getpid():
                living.append(name)
    return living


def descriptors():
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found.add(f"{number} {os.readlink(f'/proc/self/fd/{number}')}")
    return found


def remains(state, earlier_descriptors):
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    return {
        "processes": children(),
        "descriptors": sorted(descriptors() - earlier_descriptors),
        "threads": [thread.name for thread in threading.enumerate()[1:]],
        "mounts": [line for line in mounts if state in line],
        "folders": [str(path) for path in leftovers(state)],
    }


def main(sandboxes=100, operations=10_000, seed=1):
    set_child_subreaper = 36
    assert ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0) == 0
    with tempfile.TemporaryDirectory(prefix="sandplug-soak-") as state:
        os.chmod(state, 0o1777)
        os.environ["SANDPLUG_STATE_DIR"] = state
        earlier, began = descriptors(), time.monotonic()
        tally = asyncio.run(churn(sandboxes, operations, seed))
        seconds, deadline = time.monotonic() - began, time.monotonic() + 60
        while any((left := remains(state, earlier)).values()) and time.monotonic() < deadline:
            time.sleep(0.1)
    print(json.dumps({**tally, "seconds": round(seconds), "left": left}))
    return any(left.values())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
