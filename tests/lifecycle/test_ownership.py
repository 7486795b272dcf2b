"""Whatever is created is destroyed, whichever call fails and whenever the caller leaves."""

import asyncio
import signal
import textwrap
import threading
import time

import anyio
import anyio.to_thread
import pytest

from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
    SandboxGoneError,
    Sessions,
    SetupError,
    alist_sandboxes,
    aopen_sandbox,
    areap,
    create_sandbox,
    list_sandboxes,
    open_sandbox,
    reap,
)
from sandplug._lifecycle import marks
from tests.lifecycle.cloud import KEY
from tests.lifecycle.helpers import eventually, leftovers, output_of


def dead_owners_mark():
    program = "from sandplug._lifecycle import marks; print(marks.new_launch({}, keep=False).mark)"
    return output_of(program)


def test_nothing_happens_until_the_block(cloud):
    context = create_sandbox("cloud")
    assert cloud.calls == []
    with context as sb:
        assert list(cloud.living) == [sb.id]
        with pytest.raises(ConfigError, match="in use"), context:
            pass
    assert not cloud.living


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_an_error_in_the_block_destroys(cloud, error):
    with pytest.raises(error), create_sandbox("cloud"):
        raise error
    assert not cloud.living


def test_a_failed_setup_destroys_even_a_kept_sandbox_but_not_an_attached_one(cloud, script):
    with pytest.raises(SetupError):
        open_sandbox("cloud", keep=True, setup_script_path=script("exit 3"))
    assert not cloud.living
    with create_sandbox("cloud") as sb:
        with pytest.raises(SetupError):
            open_sandbox(sb.uri, setup_script_path=script("exit 3"))
        assert sb.id in cloud.living


def test_a_lost_reply_gives_exactly_one_sandbox(cloud):
    cloud.after_create = [ConnectionError()]
    cloud.before["attach"] = [SandboxGoneError("not yet"), SandboxGoneError("not yet")]
    cloud.before["run"] = [SandboxGoneError("not yet"), SandboxGoneError("not yet")]
    with create_sandbox("cloud") as sb:
        assert sb.execute("echo hi").output == "hi\n"
        assert cloud.calls.count("create") == 1
    assert not cloud.living


def test_a_lost_request_is_sent_again(cloud):
    cloud.before["create"] = [TimeoutError(), ProviderError("busy", retryable=True)]
    with create_sandbox("cloud") as sb:
        assert list(cloud.living) == [sb.id]


@pytest.mark.parametrize("keep", [False, True])
def test_a_twin_that_is_listed_late_goes_on_close(cloud, keep):
    cloud.lag, cloud.after_create = 3600, [ConnectionError()]
    with create_sandbox("cloud", keep=keep) as sb:
        for entry in cloud.living.values():
            entry["shown"] = 0
    assert list(cloud.living) == [sb.id] * keep


def test_a_create_that_fails_for_good_takes_its_sandbox_back_from_a_slow_listing(cloud):
    def show():
        cloud.living["box1"]["shown"] = 0

    cloud.lag, cloud.after_create = 3600, [ProviderError("its image is broken")]
    cloud.before["list"] = [None, show]
    with pytest.raises(ProviderError, match="broken"):
        open_sandbox("cloud")
    assert not cloud.living


def test_no_second_create_while_the_first_cannot_be_looked_for(cloud, caplog):
    cloud.after_create = [ConnectionError()]
    cloud.before["list"] = [ConnectionError()] * 20
    with pytest.raises(ProviderError) as raised:
        open_sandbox("cloud")
    assert raised.value.retryable
    assert cloud.calls.count("create") == 1
    assert cloud.living["box1"]["mark"] in caplog.text


def test_refused_credentials_are_not_tried_again(cloud):
    with pytest.raises(AuthError):
        open_sandbox("cloud", api_key="wrong")
    assert cloud.calls == []


def test_destroy_gets_past_lost_requests_and_can_be_repeated_after_a_refusal(cloud):
    sb = open_sandbox("cloud")
    cloud.before["destroy"] = [ProviderError("no"), ConnectionError(), TimeoutError()]
    with pytest.raises(ProviderError):
        sb.close()
    sb.close()
    sb.destroy()
    assert not cloud.living


def test_a_closed_handle_can_still_destroy(cloud):
    with create_sandbox("cloud", keep=True) as sb:
        pass
    assert cloud.living
    sb.destroy()
    assert not cloud.living


class Gate:
    """Holds a call of the service until the caller has been interrupted."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        assert self.opened.wait(60)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("call", ["create", "run", "destroy"])
def test_cancellation_at_any_step_leaves_nothing(cloud, backend, call):
    cloud.before[call] = [gate := Gate()]

    async def use():
        async with create_sandbox("cloud", keep=call != "destroy"):
            assert call == "destroy"

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(use)
            await anyio.to_thread.run_sync(gate.reached.wait)
            group.cancel_scope.cancel()
            threading.Timer(0.05, gate.opened.set).start()

    anyio.run(main, backend=backend)
    assert cloud.ended and not cloud.living
    gate.opened.wait()


def test_a_task_that_is_cancelled_twice_still_leaves_nothing(cloud):
    cloud.before["create"] = [gate := Gate()]

    async def main():
        task = asyncio.create_task(aopen_sandbox("cloud"))
        await asyncio.to_thread(gate.reached.wait)
        while not task.done():
            task.cancel()
            await asyncio.sleep(0.01)

    asyncio.run(main())
    gate.opened.set()
    eventually(lambda: cloud.ended and not cloud.living)


@pytest.mark.parametrize("call", ["create", "run", "destroy"])
def test_ctrl_c_at_any_step_leaves_nothing(cloud, call):
    def interrupt():
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)

    cloud.before[call] = [interrupt]
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), create_sandbox("cloud"):
            pass
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert cloud.ended and not cloud.living


def test_attaching_resumes_and_restores_settings_and_the_uri_has_no_secret(cloud):
    options = {"region": "south", "api_key": KEY, "env": {"A": "1"}, "workdir": "/tmp/w"}
    with create_sandbox("cloud", image="x", **options) as sb:
        sb.pause()
        assert sb.uri == "cloud://box1?region=south"
        with create_sandbox(sb.uri, api_key=KEY) as again:
            assert (again.is_new, cloud.paused) == (False, set())
            assert again.execute("echo $A $PWD").output == "1 /tmp/w\n"
        with pytest.raises(ConfigError, match="image"):
            open_sandbox(sb.uri, image="x")
        assert cloud.living


def test_reap_takes_only_those_whose_owner_is_known_to_be_dead(cloud):
    dead = dead_owners_mark()
    ours = marks.new_launch({}, keep=False).mark
    spared = [
        cloud.add(mark)
        for mark in (
            ours,
            marks.new_launch({}, keep=True).mark,
            marks.new_launch({}, keep=True, session="ab").mark,
            dead.replace(marks._machine(), "0" * 12),
            dead.replace("sp1", "sp2"),
        )
    ]
    foreign = [cloud.add(None), cloud.add("my-own-sandbox")]
    reused_pid = ours.rpartition("-")[0] + "-1"
    orphans = [cloud.add(dead), cloud.add(reused_pid)]
    cloud.paused.update(orphans)

    assert [info.id for info in list_sandboxes("cloud")] == spared + orphans
    assert [info.id for info in reap("cloud", dry_run=True)] == orphans
    assert not cloud.ended
    assert [info.id for info in anyio.run(areap, "cloud", backend="trio")] == orphans
    assert list(cloud.living) == spared + foreign
    assert "resume" not in cloud.calls


def test_reap_goes_on_after_a_failure_and_then_reports_it(cloud):
    dead = dead_owners_mark()
    stuck, _ = cloud.add(dead), cloud.add(dead)
    cloud.before["destroy"] = [ProviderError("stuck")]
    with pytest.raises(ProviderError, match="stuck"):
        reap("cloud")
    assert list(cloud.living) == [stuck]


def test_a_failed_listing_is_never_an_empty_one(cloud):
    with pytest.raises(AuthError):
        asyncio.run(alist_sandboxes("cloud", api_key="wrong"))


def test_no_provider_call_runs_under_the_callers_event_loop(cloud):
    async def main():
        with Sessions("cloud").lease("k"):
            list_sandboxes("cloud")
        Sessions("cloud").end("k")
        reap("cloud")

    threads = set()
    for call in ("create", "attach", "list", "destroy"):
        cloud.before[call] = [lambda: threads.add(threading.current_thread())] * 99
    asyncio.run(main())
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize("ending", ["pass", "atexit.register(sb.close)"])
def test_an_sdk_that_dies_at_exit_is_replaced_by_a_new_process(ending, state, tmp_path):
    (tmp_path / "brittle.py").write_text(
        textwrap.dedent("""
            import dataclasses, threading
            from sandplug._local.providers import LocalProvider

            def alive(connection):
                destroy = connection.destroy
                connection.destroy = lambda: threading.main_thread().is_alive() and destroy()
                return connection

            class Brittle(LocalProvider):
                works_at_exit = False

                def create(self, launch):
                    return alive(super().create(dataclasses.replace(launch, keep=True)))
        """)
    )
    source = f"""
        sys.path.append(sys.argv[1])
        import atexit, brittle, sandplug
        sandplug._config.spec.load_provider = lambda name: brittle.Brittle
        sb = open_sandbox("local")
        os.environ["SANDPLUG_STATE_DIR"] = sys.argv[1]
        {ending}
    """
    output_of(source, tmp_path)
    assert not leftovers(state)
