"""Queues, caps and stores. Threads with folders of their own stand for machines."""

import contextlib
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from sandplug import (
    ConfigError,
    FolderStore,
    ProviderError,
    QuotaExceededError,
    SandboxBusyError,
    SandboxGoneError,
    SandboxPool,
    Sessions,
    list_sandboxes,
)
from sandplug._sessions import leases, locks
from tests.lifecycle.helpers import eventually, leftovers
from tests.support.backends import tool


def visit(sessions, key="k", **options):
    with sessions.lease(key, **options) as sb:
        return sb


def in_thread(function, *arguments, **options):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments, **options).result()


def record(sb):
    return sb.execute('cat "$HOME"/.sandplug-lease.*').output.split()


def test_a_living_holder_outlasts_its_timeout_and_the_loss_of_its_record(cloud, many_machines):
    with Sessions("cloud", lease_timeout=4).lease("k") as sb:
        expiry = int(record(sb)[1])
        sb.run('find "$TMPDIR" -name ".sandplug-lease.*" -delete', check=True)
        eventually(lambda: time.time() > expiry + 1)
        with pytest.raises(SandboxBusyError, match="wait="):
            in_thread(visit, Sessions("cloud"), wait=0.2)
    assert in_thread(visit, Sessions("cloud")).id == sb.id


def test_waiters_on_other_machines_are_served_in_order(cloud, many_machines):
    def wait(name):
        with Sessions("cloud").lease("k", wait=60):
            order.append(name)

    order = []
    with ThreadPoolExecutor(3) as machines, Sessions("cloud").lease("k") as sb:
        for count in (1, 2, 3):
            machines.submit(wait, count)
            eventually(lambda count=count: len(record(sb)) == 3 + count)
    assert order == [1, 2, 3]


def test_waiters_on_one_machine_are_served_in_order(state):
    def wait(name):
        with Sessions("local").lease("k", wait="1m"):
            order.append(name)

    order = []
    with ThreadPoolExecutor(3) as threads, Sessions("local").lease("k"):
        for count in (1, 2, 3):
            threads.submit(wait, count)
            eventually(lambda n=count: sum("+" in each.name for each in leftovers(state)) == n)
    assert order == [1, 2, 3]


def test_a_cancelled_waiter_gives_up_its_place(cloud, many_machines):
    async def wait():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(Sessions("cloud").lease("k", wait=60).__aenter__)
            await anyio.to_thread.run_sync(eventually, lambda: len(record(sb)) == 4)
            tasks.cancel_scope.cancel()

    with Sessions("cloud").lease("k") as sb:
        in_thread(anyio.run, wait)
    assert not in_thread(visit, Sessions("cloud")).is_new


def test_a_waiter_starts_afresh_if_the_holder_ends_the_session(cloud, state):
    sessions = Sessions("cloud")
    with ThreadPoolExecutor(1) as thread, sessions.lease("k"):
        waiter = thread.submit(visit, sessions, wait=60)
        eventually(lambda: any("+" in each.name for each in leftovers(state)))
        sessions.end("k")
    assert waiter.result().is_new


def test_whoever_wakes_a_paused_sandbox_gets_it(cloud, many_machines):
    with Sessions("cloud").lease("k") as sb:
        sb.pause()
        sb.resume()
        with pytest.raises(SandboxBusyError):
            in_thread(visit, Sessions("cloud"))
        sb.pause()
        assert in_thread(visit, Sessions("cloud")).id == sb.id
        with pytest.raises(SandboxBusyError, match="paused"):
            sb.resume()
        with pytest.raises(SandboxBusyError):
            sb.execute("true")


def test_a_release_that_is_lost_does_not_hold_up_this_machine(cloud, caplog):
    with Sessions("cloud").lease("k") as sb:
        cloud.before["run"] = [ProviderError("refused")]
    assert "left to run out" in caplog.text
    assert visit(Sessions("cloud")).id == sb.id


def test_a_renewal_that_arrives_after_the_release_changes_nothing(cloud, many_machines):
    with Sessions("cloud").lease("k") as sb:
        lease = sb._state.lease
        lease.release()
        with pytest.raises(SandboxBusyError):
            lease._keep("held")
        assert in_thread(visit, Sessions("cloud")).id == sb.id


def test_a_creator_that_went_silent_in_mid_setup_is_replaced(
    cloud, many_machines, script, monkeypatch
):
    monkeypatch.setattr(leases.Lease, "_beat", lambda *_: None)
    creator = Sessions("cloud", lease_timeout=1, setup_script_path=script("touch half; sleep 5"))
    with ThreadPoolExecutor(1) as machine:
        creating = machine.submit(visit, creator)
        eventually(lambda: not cloud.machine().execute("ls /tmp/box1/work/half").exit_code)
        assert visit(Sessions("cloud")).is_new
    assert isinstance(creating.exception(), SandboxGoneError)
    assert list(cloud.living) == ["box2"]


def test_the_cap_counts_one_namespace_and_waits_or_raises(cloud):
    sessions = Sessions("cloud", max_sandboxes=2)
    visit(Sessions("cloud", namespace="other"))
    for key in ("a", "b", "a"):
        visit(sessions, key)
    with pytest.raises(QuotaExceededError, match="max_sandboxes of 2"):
        visit(sessions, "c", wait=0.1)
    assert cloud.calls.count("create") == 3
    cloud.before["list"] = [None, None, lambda: cloud.remove("box2")]
    assert visit(sessions, "c", wait=60).is_new


def burst(count):
    def attempt(key):
        with contextlib.suppress(QuotaExceededError):
            return visit(Sessions("cloud", max_sandboxes=2), str(key)).id

    with ThreadPoolExecutor(count) as threads:
        return set(threads.map(attempt, range(count))) - {None}


def test_a_burst_on_one_machine_creates_no_more_than_the_cap(cloud):
    cloud.lag = 0.2
    assert burst(6) == set(cloud.living) == {"box1", "box2"}
    assert not cloud.ended


def test_whoever_is_slow_to_join_a_queue_comes_after_those_who_have_joined(monkeypatch):
    with contextlib.closing(locks.Ticket("queue", "quick")) as quick:
        monkeypatch.setattr(locks.time, "time_ns", lambda: 1)  # As read before a long stall.
        with contextlib.closing(locks.Ticket("queue", "slow")) as slow:
            assert (quick.ahead(), slow.ahead()) == ([], ["quick"])


def test_machines_that_create_at_once_end_up_within_the_cap(cloud, many_machines):
    cloud.before["create"] = [threading.Barrier(4, timeout=60).wait] * 4
    assert burst(4) == set(cloud.living) == {"box1", "box2"}


def test_a_pool_never_has_more_than_its_cap(cloud):
    def use(_):
        with pool.acquire(wait=60) as sb:
            return sb.id

    counts = []
    cloud.after_create = [lambda: counts.append(len(cloud.living))] * 20
    with SandboxPool("cloud", 1, max_sandboxes=2) as pool:
        with pool.acquire(), pool.acquire():
            with pytest.raises(QuotaExceededError, match="max_sandboxes"), pool.acquire():
                pass
            assert len(cloud.living) == 2
        with ThreadPoolExecutor(5) as threads:
            assert len(set(threads.map(use, range(5)))) == 5
        eventually(lambda: len(cloud.living) == 1)
    assert max(counts) == 2 and not cloud.living
    with pytest.raises(ConfigError, match="max_sandboxes"):
        SandboxPool("cloud", 3, max_sandboxes=2)


def test_a_shared_store_tells_every_worker_of_a_loss(tmp_path):
    first, second = (Sessions("local", store=FolderStore(tmp_path / "s")) for _ in range(2))
    visit(first).destroy()
    with pytest.raises(SandboxGoneError):
        visit(second)
    second.end("k")
    assert visit(first).is_new and len(list_sandboxes("local")) == 1


def test_a_folder_store_is_a_mapping_that_never_mistakes_a_lost_folder(tmp_path):
    store = FolderStore(tmp_path / "s")
    records = {"sandplug:a:b": "é\r\n", "../up": "", ".": "dot", "%2F": "x"}
    store.update(records)
    assert dict(FolderStore(tmp_path / "s")) == records and os.listdir(tmp_path) == ["s"]
    store.clear()
    (tmp_path / "s").rmdir()
    with pytest.raises(FileNotFoundError):
        store.get("sandplug:a:b")
    (tmp_path / "s").touch()
    with pytest.raises(ConfigError, match="store"):
        FolderStore(tmp_path / "s")


def test_the_manuals_redis_store(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
    (block,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "redis" in code]
    first, second, socket = {}, {}, tmp_path / "socket"
    monkeypatch.setenv("REDIS_URL", f"unix://{socket}")
    command = [tool("redis-server"), "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(socket.exists)
            for worker in (first, second):
                exec(block, worker)
            visit(first["sessions"]).destroy()
            with pytest.raises(SandboxGoneError):
                visit(second["sessions"])
            second["sessions"].end("k")
            assert visit(first["sessions"]).is_new
        finally:
            server.kill()
