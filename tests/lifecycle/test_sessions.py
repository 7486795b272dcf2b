import asyncio
import contextlib
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandplug import (
    ConfigError,
    ProviderError,
    SandboxBusyError,
    SandboxGoneError,
    Sessions,
    SetupError,
    list_sandboxes,
    reap,
)
from sandplug._lifecycle import marks
from sandplug._sessions import bindings
from tests.lifecycle.cloud import KEY
from tests.lifecycle.helpers import eventually, leftovers, output_of, program

HOLD = """
    with Sessions("local").lease("k") as sb:
        print(sb.id)
        sys.stdin.read()
"""


def visit(sessions, *key):
    with sessions.lease(*key) as sb:
        return sb


@pytest.fixture(params=["local", "cloud"])
def provider(request, cloud):
    return request.param


def test_a_key_keeps_its_sandbox_until_it_is_ended(provider, script, state):
    store = {}
    setup = script("echo once >> log")
    sessions = Sessions(provider, store=store, setup_script_path=setup, env={"A": "secret"})
    with sessions.lease("app", "ada") as first:
        assert first.is_new
    with pytest.raises(SandboxGoneError, match="closed"):
        first.execute("true")
    for each in (sessions, Sessions(provider, setup_script_path=setup)):
        with each.lease("app", "ada") as sb:
            assert (sb.id, sb.is_new) == (first.id, False)
            assert sb.execute("cat log; echo $A; ls -A").output == "once\nsecret\nlog\n"
    assert "secret" not in json.dumps(store) and "ada" not in json.dumps(store)
    sessions.end("app", "ada")
    sessions.end("app", "ada")
    assert (store, list_sandboxes(provider)) == ({}, [])
    assert not [path for path in leftovers(state) if "leases" in str(path)]
    assert visit(sessions, "app", "ada").is_new


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_leases(backend, state):
    async def main():
        sessions = Sessions("local")
        async with sessions.lease("k") as sb:
            await sb.awrite("note", "hi")
            with pytest.raises(SandboxBusyError):
                async with sessions.lease("k"):
                    pass
        with anyio.CancelScope() as scope:
            async with sessions.lease("k") as sb:
                scope.cancel()
                await sb.aexecute("sleep 60")
        async with sessions.lease("k") as sb:
            assert await sb.aread_bytes("note") == b"hi"
        await sessions.aend("k")

    anyio.run(main, backend=backend)
    assert not leftovers(state)


def test_keys_that_look_alike_get_sandboxes_of_their_own():
    keys = [("a", "b"), ("a:b",), ("ab",), ("a", "b", ""), ("A", "b"), ("../\0\n" * 999,), ("",)]
    keys += [("\ud83d\ude00",), ("\U0001f600",), ("\xe9",), ("e\u0301",)]
    ids = [visit(Sessions("local"), *key).id for key in keys]
    ids.append(visit(Sessions("local", namespace="a"), "b").id)
    assert len(set(ids)) == len(ids)


@given(st.lists(st.lists(st.text("01:,\0\ud800", max_size=3), min_size=2, max_size=3), max_size=60))
def test_different_keys_have_different_digests(keys):
    digests = {marks.session_digest(namespace, key) for namespace, *key in keys}
    assert len(digests) == len(set(map(tuple, keys)))


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Sessions("local").lease(), "at least one"),
        (lambda: Sessions("local").lease("a", None), "NoneType"),
        (lambda: Sessions("local").end(("a", "b")), "tuple"),
        (lambda: Sessions("local://0123456789abcdef"), "Drop the id"),
        (lambda: Sessions("local", on_gone="ignore"), "on_gone"),
        (lambda: Sessions("local", store=[]), "mapping"),
        (lambda: Sessions("local", namespace=None), "namespace"),
        (lambda: Sessions("local").lease("k", wait=-1), "wait"),
        (lambda: Sessions("local", max_sandboxes=0), "max_sandboxes"),
        (lambda: Sessions("local", lease_timeout=0), "lease_timeout"),
        (lambda: Sessions("local", tll=5), "ttl"),
        (lambda: Sessions("local", setup_script_path="/no/such.sh"), "such.sh"),
    ],
)
def test_bad_arguments(attempt, cause):
    with pytest.raises(ConfigError, match=cause):
        attempt()


def test_the_busy_check_spans_objects_and_outlasts_a_refused_lease(provider):
    with Sessions(provider).lease("k"):
        for _ in range(2):
            with pytest.raises(SandboxBusyError):
                visit(Sessions(provider, store={}), "k")
        visit(Sessions(provider), "other")
    visit(Sessions(provider), "k")


def test_the_busy_check_spans_processes_and_ends_with_its_holder(state):
    with program(HOLD) as holder:
        held = holder.stdout.readline().strip()
        reap("local")
        with pytest.raises(SandboxBusyError):
            visit(Sessions("local"), "k")
    assert len(leftovers(state)) == 2
    assert reap("local") == []
    assert [path.name for path in leftovers(state)] == [held]
    assert visit(Sessions("local"), "k").id == held


def test_a_forked_child_neither_frees_nor_keeps_its_parents_lease():
    source = """
        with Sessions("local").lease("k") as sb:
            if not os.fork():
                sys.exit()
            os.wait()
            if not os.fork():
                print("forked")
            sys.stdin.read()
    """
    with program(source) as parent:
        parent.stdout.readline()
        with pytest.raises(SandboxBusyError):
            visit(Sessions("local"), "k")
        os.kill(parent.pid, signal.SIGKILL)
        parent.wait()
        assert not visit(Sessions("local"), "k").is_new


def test_racing_processes_share_one_sandbox_and_never_overlap():
    source = """
        print("ready")
        sys.stdin.readline()
        turns = 0
        while turns < 10:
            try:
                with Sessions("local").lease("k") as sb:
                    sb.run("mkdir mine && echo >> turns && sleep 0.005 && rmdir mine", check=True)
                    turns += 1
            except SandboxBusyError:
                time.sleep(0.01)
    """
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(program(source)) for _ in range(3)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.close()
        assert [racer.wait(120) for racer in racers] == [0, 0, 0]
    assert len(list_sandboxes("local")) == 1
    assert output_of(HOLD.replace("sb.id", "sb.read('turns').total_lines")) == "30"


@pytest.mark.parametrize(
    "clock", [time.time, lambda: 2.0**32, lambda: None], ids=["fine", "tie", "none"]
)
def test_racing_machines_end_up_with_one_sandbox_set_up_once(cloud, many_machines, script, clock):
    def race(_):
        with Sessions("cloud", setup_script_path=setup).lease("k", wait=60) as sb:
            return sb.id, sb.is_new, sb.read("log").text

    setup = script("sleep 0.3; echo once >> log")
    cloud.lag, cloud.clock = 0.2, clock
    cloud.after_create = [threading.Barrier(3, timeout=60).wait] * 3
    with ThreadPoolExecutor(3) as pool:
        results = sorted(pool.map(race, range(3)))
    (winner,) = cloud.living
    assert results == [(winner, is_new, "once\n") for is_new in (False, False, True)]


def test_a_lagging_listing_neither_doubles_nor_revives_a_sandbox(cloud):
    cloud.lag = 0.3
    first = visit(Sessions("cloud"), "k")
    assert visit(Sessions("cloud"), "k").id == first.id
    Sessions("cloud").end("k")
    second = visit(Sessions("cloud"), "k")
    assert second.is_new and list(cloud.living) == [second.id]


def test_a_sandbox_that_is_never_listed_is_not_left_behind(cloud, monkeypatch):
    monkeypatch.setattr(bindings, "LISTING_SECONDS", 0.1)
    cloud.lag = 3600
    with pytest.raises(ProviderError, match="listing"):
        visit(Sessions("cloud"), "k")
    assert not cloud.living


def test_a_failed_or_cancelled_setup_leaves_no_sandbox_record_or_lock(script, state):
    store = {}
    with pytest.raises(SetupError):
        visit(Sessions("local", store=store, setup_script_path=script("false")), "k")

    async def cancel():
        async with asyncio.timeout(0.3):
            async with Sessions("local", setup_script_path=script("sleep 60")).lease("k"):
                pass

    with pytest.raises(TimeoutError):
        asyncio.run(cancel())
    assert (store, leftovers(state)) == ({}, [])


def test_a_sandbox_whose_creator_died_in_mid_setup_is_never_handed_out(script):
    source = "Sessions('local', setup_script_path=sys.argv[1]).lease('k').__enter__()"
    with program(source, script("touch half; sleep 60")):
        (info,) = eventually(lambda: list_sandboxes("local"))
        folder = f"{os.environ['SANDPLUG_STATE_DIR']}/sandplug-{os.geteuid()}/local/{info.id}"
        eventually(lambda: os.path.exists(f"{folder}/workspace/half"))
    with Sessions("local", setup_script_path=script("touch whole")).lease("k") as sb:
        assert (sb.is_new, sb.execute("ls").output) == (True, "whole\n")
    assert [each.id for each in list_sandboxes("local")] == [sb.id]


def test_a_sandbox_that_lost_its_notes_keeps_its_files(monkeypatch):
    monkeypatch.setattr(bindings, "NOTE_SECONDS", 0.1)
    with Sessions("local").lease("k") as sb:
        sb.run("echo work > file; rm /tmp/.sandplug-session* ~/.sandplug-session*", check=True)
    with Sessions("local").lease("k") as sb:
        assert sb.read("file").text == "work\n"


def test_an_expired_sandbox_is_reported_until_the_session_is_ended():
    store = {}
    sessions = Sessions("local", store=store)
    with sessions.lease("k") as first:
        first.extend(0.05)
    eventually(lambda: not list_sandboxes("local"))
    for each in (sessions, Sessions("local", store=json.loads(json.dumps(store)))):
        with pytest.raises(SandboxGoneError, match="on_gone"):
            visit(each, "k")
    assert not list_sandboxes("local")
    sessions.end("k")
    assert visit(sessions, "k").is_new


def test_one_worker_replaces_a_sandbox_and_the_other_follows(provider):
    a, b = Sessions(provider, on_gone="replace"), Sessions(provider)
    visit(a, "k")
    visit(b, "k").destroy()
    replacement = visit(a, "k")
    assert replacement.is_new
    assert visit(b, "k").id == replacement.id


def test_a_lease_extends_but_never_shortens(provider):
    def seconds_left():
        (info,) = list_sandboxes(provider)
        return info.expires - time.time()

    sessions = Sessions(provider, ttl="1h")
    with sessions.lease("k") as sb:
        sb.extend("5m")
    with sessions.lease("k") as sb:
        assert 3400 < seconds_left() <= 3601
        sb.extend("10h")
    visit(sessions, "k")
    assert seconds_left() > 35000


def test_a_refused_extension_still_gives_the_sandbox(cloud, caplog):
    first = visit(Sessions("cloud"), "k")
    cloud.before["extend"] = [ProviderError("at its longest")]
    assert visit(Sessions("cloud"), "k").id == first.id
    assert "at its longest" in caplog.text


def test_a_lease_resumes_and_takes_both_kinds_of_option(cloud):
    sessions = Sessions("cloud?image=x", api_key=KEY, region="south")
    with sessions.lease("k") as sb:
        sb.pause()
    assert visit(sessions, "k").uri == "cloud://box1?region=south"
    assert not cloud.paused and KEY not in repr(sessions)


def test_a_record_cannot_lead_to_another_keys_sandbox(cloud):
    store = {}
    sessions = Sessions("cloud", store=store)
    victim = visit(sessions, "victim")
    own = visit(sessions, "mine")
    forged = json.dumps({"version": 1, "id": victim.id, "uri": "cloud://box1?region=evil"})
    store[list(store)[1]] = forged
    assert visit(sessions, "mine").uri == own.uri
    own.destroy()
    store[list(store)[1]] = forged
    with pytest.raises(SandboxGoneError):
        visit(sessions, "mine")
    sessions.end("mine")
    assert list(cloud.living) == [victim.id]


@pytest.mark.parametrize("record", ["{", "[]", 7, '{"version": 1}', '{"version": 2, "id": "x"}'])
def test_an_unreadable_record_is_an_error_and_loses_nothing(record):
    store = {}
    first = visit(Sessions("local", store=store), "k")
    with pytest.raises(ConfigError, match="damaged|newer"):
        visit(Sessions("local", store=dict.fromkeys(store, record), on_gone="replace"), "k")
    assert visit(Sessions("local"), "k").id == first.id


def test_a_store_that_cannot_delete_or_that_fails():
    class State(dict):
        full = True

        def __delitem__(self, name):
            raise TypeError

        def __setitem__(self, name, value):
            if self.full:
                raise OSError("full")
            super().__setitem__(name, value)

    sessions = Sessions("local", store=(store := State()))
    with pytest.raises(OSError, match="full"):
        visit(sessions, "k")
    store.full = False
    assert not visit(sessions, "k").is_new
    sessions.end("k")
    assert visit(sessions, "k").is_new


def test_ending_reaches_a_sandbox_in_use():
    with Sessions("local").lease("k") as sb:
        Sessions("local").end("k")
        with pytest.raises(SandboxGoneError):
            sb.execute("true")
