import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from sandplug import (
    ConfigError,
    ProviderError,
    SandboxPool,
    SetupError,
    list_sandboxes,
    open_sandbox,
)
from tests.lifecycle.helpers import eventually, leftovers, output_of, processes_with


def ids(spec="local"):
    return {info.id for info in list_sandboxes(spec)}


def warmed(pool):
    return eventually(lambda: all(slot.settled.is_set() for slot in pool._unclaimed))


def test_each_sandbox_is_warm_set_up_and_used_once(script, state):
    seen = set()
    with SandboxPool("local", 2, setup_script_path=script("echo ready >> log")) as pool:
        for _ in range(4):
            warmed(pool)
            waiting = ids()
            assert len(waiting) == 2
            with pool.acquire() as sb:
                assert sb.id in waiting - seen
                assert sb.execute("cat log; echo used >> log").output == "ready\n"
            seen.add(sb.id)
    assert not leftovers(state)
    with pytest.raises(ConfigError, match="closed"), pool.acquire():
        pass
    pool.close()


def test_a_burst_larger_than_the_pool_is_served_at_once(state):
    together = threading.Barrier(6, timeout=60)

    def use(_):
        with pool.acquire() as sb:
            together.wait()
            return sb.id

    with SandboxPool("local", 2) as pool, ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(use, range(6)))) == 6
        warmed(pool)
        assert len(ids()) == 2
    assert not leftovers(state)


@pytest.mark.parametrize("provider", ["local", "cloud"])
def test_a_dead_sandbox_is_never_handed_out(provider, cloud):
    with SandboxPool(provider, 3) as pool:
        warmed(pool)
        dead = ids(provider)
        for name in dead:
            open_sandbox(f"{provider}://{name}").destroy()
        with pool.acquire() as sb:
            assert sb.id not in dead
            assert sb.execute("echo hi").output == "hi\n"
    assert not ids(provider)


def test_a_waiting_sandbox_is_replaced_before_its_ttl(cloud):
    with SandboxPool("cloud?ttl=2s", 1):
        eventually(lambda: "box1" in cloud.ended and cloud.living)
    assert not cloud.living


def test_a_failure_reaches_the_caller_and_is_not_retried_in_a_loop(cloud, script):
    with SandboxPool("cloud", 1, setup_script_path=script("echo oops; false")) as pool:
        with pytest.raises(SetupError, match="oops"), pool.acquire():
            pass
        warmed(pool)
        assert cloud.calls.count("create") <= 2
        assert not cloud.living


def test_an_old_failure_is_forgotten(cloud):
    cloud.before["create"] = [ProviderError("over quota")] * 2
    with SandboxPool("cloud", 2) as pool:
        warmed(pool)
        with pool.acquire() as sb:
            assert sb.id in cloud.living


def test_closing_stops_setup_scripts_and_wakes_waiters(script, state, tmp_path):
    word = f"{tmp_path.name}-{id(state)}"
    pool = SandboxPool("local", 1, setup_script_path=script(f"sh -c 'sleep 290; : {word}'"))
    with ThreadPoolExecutor(1) as threads:
        waiter = threads.submit(pool.acquire().__enter__)
        eventually(lambda: len(processes_with(word)) >= 2)
        pool.close()
        assert isinstance(waiter.exception(60), ConfigError)
    assert not leftovers(state) and not processes_with(word)


def test_closing_waits_for_a_create_in_flight_and_spares_a_sandbox_in_use(cloud):
    started, finish = threading.Event(), threading.Event()
    cloud.before["create"] = [None, lambda: (started.set(), finish.wait(60))]
    pool = SandboxPool("cloud", 1)
    warmed(pool)
    with pool.acquire() as sb:
        assert started.wait(60)
        threading.Timer(0.1, finish.set).start()
        pool.close()
        assert (list(cloud.living), list(cloud.ended)) == ([sb.id], ["box2"])
    assert not cloud.living


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelled_waiters_do_not_grow_the_pool(backend, cloud):
    finish = threading.Event()
    cloud.before["create"] = [lambda: finish.wait(60)] * 9

    async def main():
        async with SandboxPool("cloud", 1) as pool:
            for _ in range(3):
                with anyio.move_on_after(0.05):
                    async with pool.acquire():
                        pytest.fail("none can be ready yet")
            finish.set()
            async with pool.acquire() as sb:
                assert (await sb.aexecute("echo hi")).output == "hi\n"
            eventually(lambda: len(cloud.living) == 1 == len(pool._tended))

    anyio.run(main, backend=backend)
    assert not cloud.living


def test_a_forgotten_pool_goes_at_exit_and_a_forked_child_fills_its_own(state):
    source = """
        pool = SandboxPool("local", 2)
        while not all(slot.settled.is_set() for slot in pool._unclaimed):
            time.sleep(0.01)
        parents = {info.id for info in list_sandboxes("local")}
        if not os.fork():
            with pool.acquire() as sb:
                print(sb.id in parents)
            sys.exit()
        os.wait()
        print(parents == {info.id for info in list_sandboxes("local")})
        SandboxPool("local", 3)
    """
    assert output_of(source).split() == ["False", "True"]
    assert not leftovers(state)


@pytest.mark.parametrize(
    ("spec", "size", "cause"),
    [("local", 0, "size"), ("local", "2", "size"), ("local://ab", 1, "id"), ("lokal", 1, "local")],
)
def test_bad_arguments(spec, size, cause):
    with pytest.raises(ConfigError, match=cause):
        SandboxPool(spec, size)
