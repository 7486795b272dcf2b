"""Tasks for the agent inside a sandbox, over both protocols."""

import asyncio
import contextlib
import subprocess
import sys
import time
import uuid

import anyio
import httpx
import pytest

from sandplug import (
    ConfigError,
    OutcomeUnknownError,
    ProviderError,
    SandboxBusyError,
    SandboxGoneError,
    UnsupportedError,
    create_sandbox,
)
from sandplug.testing.emulation import Fault
from sandplug_agentkit import (
    Delegate,
    Progress,
    TaskFailedError,
    TaskResult,
    TaskStarted,
    ToolCall,
    ToolResult,
)
from sandplug_agentkit._delegation import agent
from tests.support.cloud_faults import loops, wait_until

SUBMIT = {"t-code": r"POST .*/turns\?", "t-skill": r"POST /a2a"}
TWO_COMMANDS = "Please:\n$ echo one\n$ printf 'two\\342\\200\\250lines'"
ENDLESS = "$ sleep 600"

only_worker = pytest.mark.parametrize("tool", ["t-code"], indirect=True)
only_a2a = pytest.mark.parametrize("tool", ["t-skill"], indirect=True)


@pytest.fixture(scope="module", params=SUBMIT)
def tool(request):
    return request.param


@pytest.fixture(scope="module")
def shared(emulator, tool):
    with create_sandbox("agentkit", tool_id=tool) as sandbox:
        yield sandbox


@pytest.fixture
def on(shared, cloud):
    """A conversation of its own in the shared sandbox."""
    return {"sandbox": shared, "key": uuid.uuid4().hex}


def is_sleeping(cloud, sandbox):
    processes = list(cloud.machines.get(sandbox.id).processes.values())
    return any(not process.drained for process in processes)


def check_story(events):
    """Every event of `TWO_COMMANDS` came once and in order."""
    assert isinstance(events[0], TaskStarted)
    assert events[-1] == TaskResult("two\u2028lines")
    tools = [(type(each), each.id) for each in events if isinstance(each, ToolCall | ToolResult)]
    assert tools == [(kind, f"call-{n}") for n in (0, 1) for kind in (ToolCall, ToolResult)]
    texts = [each for each in events if isinstance(each, Progress)]
    assert [each.text for each in texts if each.kind == "reasoning"] == ["Reading the task."]
    assert "".join(each.text for each in texts if each.kind == "message") == "two\u2028lines"


def test_a_task_reports_typed_events(on):
    events = list(Delegate().stream(TWO_COMMANDS, **on))
    check_story(events)
    call = next(each for each in events if isinstance(each, ToolCall))
    result = next(each for each in events if isinstance(each, ToolResult))
    assert call.arguments == {"command": "echo one"}
    assert "one\n" in result.output.values()


def test_a_sandbox_that_the_caller_opened_is_never_called_new(on, shared):
    started, *_ = Delegate().stream("hello", **on)
    assert started == TaskStarted(shared.id, is_new=False, replaced=False)


@loops
def test_the_async_iterator_gives_the_same(on, loop):
    async def main():
        assert await Delegate().arun("hello", **on) == TaskResult("Done: hello")
        return [event async for event in Delegate().astream(TWO_COMMANDS, **on)]

    check_story(anyio.run(main, backend=loop))


def test_the_blocking_call_works_inside_a_running_loop(on):
    async def main():
        return Delegate().run("hello", **on)

    assert asyncio.run(main()).text == "Done: hello"


@pytest.mark.parametrize("events_per_stream", [2, 7])
def test_a_dropped_stream_repeats_and_loses_nothing(cloud, on, events_per_stream):
    whole = list(Delegate().stream(TWO_COMMANDS, **on))
    cloud.quirks.events_per_stream = events_per_stream
    cloud.faults.add(Fault(r"/events|POST /a2a", status=503, skip=1))
    resumed = list(Delegate().stream(TWO_COMMANDS, **on))
    check_story(resumed)
    assert len(cloud.submissions) == 2
    assert not cloud.faults.count("/events") or resumed == whole


def test_a_long_silence_is_no_failure(cloud, on, monkeypatch):
    monkeypatch.setattr(agent, "SILENCE_SECONDS", 0.1)
    assert Delegate().run("$ sleep 0.6; echo awake", **on).text == "awake\n"
    assert cloud.faults.count(r"/events|POST /a2a") > 1


@only_a2a
def test_an_agent_that_cannot_stream_is_polled(cloud, on):
    cloud.quirks.streaming = False
    check_story(list(Delegate().stream(TWO_COMMANDS, **on)))


@only_worker
@pytest.mark.parametrize("times", [1, 5])
def test_the_worker_finds_a_task_whose_reply_was_lost(cloud, on, times):
    cloud.faults.add(Fault(SUBMIT["t-code"], after=True, times=times))
    assert Delegate().run("hello", **on).text == "Done: hello"
    assert len(cloud.submissions) == 1


@only_a2a
@pytest.mark.parametrize("status", [None, 504])
def test_an_a2a_task_whose_reply_was_lost_is_not_sent_again(cloud, on, status):
    cloud.faults.add(Fault(SUBMIT["t-skill"], status=status, after=True))
    with pytest.raises(OutcomeUnknownError, match="outcome is unknown"):
        Delegate().run("hello", **on)
    assert len(cloud.submissions) == 1


def test_a_task_id_is_submitted_once_unless_it_was_refused(cloud, on, tool):
    store = {}
    cloud.faults.add(Fault(SUBMIT[tool], status=400))
    with pytest.raises(ProviderError, match="HTTP 400"):
        Delegate(store=store).run("hello", task_id="1", **on)
    Delegate(store=store).run("hello", task_id="1", **on)
    with pytest.raises(OutcomeUnknownError, match="submitted before"):
        Delegate(store=store).run("hello", task_id="1", **on)
    assert len(cloud.submissions) == 1


def test_a_failed_task_raises(on):
    with pytest.raises(TaskFailedError, match="exited with 3. oops") as caught:
        Delegate().run("$ echo oops; exit 3", **on)
    assert caught.value.status == "failed"


def test_a_timeout_stops_the_task(cloud, on, shared):
    with pytest.raises(OutcomeUnknownError, match="within 0.5 s. It was asked to stop.*unknown"):
        Delegate(request_timeout=0.5).run(ENDLESS, **on)
    assert not is_sleeping(cloud, shared)


def test_a_timeout_during_submission_stops_the_task_too(cloud, on, shared, tool):
    cloud.faults.add(Fault(SUBMIT[tool], delay=0.5, fails=False))
    with pytest.raises(OutcomeUnknownError, match="asked to stop"):
        Delegate(request_timeout=0.1).run(ENDLESS, **on)
    assert len(cloud.submissions) == 1
    assert not is_sleeping(cloud, shared)


@loops
def test_cancellation_stops_the_task(cloud, on, shared, loop, caplog):
    async def main():
        with anyio.CancelScope() as scope:
            async for event in Delegate().astream(ENDLESS, **on):
                if isinstance(event, ToolCall):
                    scope.cancel()
        return scope.cancelled_caught

    assert anyio.run(main, backend=loop)
    assert not is_sleeping(cloud, shared)
    assert "outcome is unknown" in caplog.text


def test_asyncio_cancellation_says_that_the_outcome_is_unknown(cloud, on, shared):
    async def main():
        task = asyncio.create_task(Delegate().arun(ENDLESS, **on))
        while not cloud.submissions:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        return caught.value.__notes__

    assert "outcome is unknown" in asyncio.run(main())[0]
    assert not is_sleeping(cloud, shared)


def test_leaving_early_stops_the_task_or_never_submits_it(cloud, on, shared):
    for last, submitted in ((TaskStarted, 0), (ToolCall, 1)):
        for event in Delegate().stream(ENDLESS, **on):
            if isinstance(event, last):
                break
        assert len(cloud.submissions) == submitted
        assert not is_sleeping(cloud, shared)


@only_worker
def test_a_program_that_ends_in_mid_task_leaves_nothing(cloud, tool):
    before = cloud.machines.living()
    program = f"""if True:
        import sandplug_agentkit
        events = sandplug_agentkit.Delegate().stream({ENDLESS!r})
        next(events), next(events)
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    assert cloud.faults.count("/cancel") == 1
    assert cloud.machines.living() == before


def test_inbound_auth_is_sent_only_when_given_and_never_shown(cloud, on):
    Delegate().run("hello", **on)
    events = list(Delegate().stream("$ echo user-token", inbound_auth="user-token", **on))
    without, given = (submission.headers for submission in cloud.submissions)
    assert "inbound_auth" not in without
    assert given["inbound_auth"] == "user-token"
    assert events[-1].text == "[hidden]\n"
    assert not [each for each in events if "user-token" in repr(each)]


def test_a_key_keeps_its_sandbox_and_conversation(cloud, tool):
    store = {}
    first = list(Delegate(tool_id=tool, store=store).stream("$ echo kept > note", key=("a", "b")))
    machine = cloud.machines.get(first[0].sandbox_id)
    machine.extend(200)
    delegate = Delegate(tool_id=tool, store=store)
    second = list(delegate.stream("$ cat note", key=("a", "b")))
    assert (first[0].is_new, second[0]) == (True, TaskStarted(machine.id, False, False))
    assert second[-1].text == "kept\n"
    assert machine.expires - time.time() > 1700
    assert cloud.submissions[0].conversation == cloud.submissions[1].conversation
    with delegate.lease("a", "b") as sandbox:
        assert sandbox.read("note").text == "kept\n"
    with pytest.raises(TaskFailedError, match="No such file"):
        delegate.run("$ cat note", key=("a", "c"))
    delegate.end("a", "b")
    delegate.end("a", "c")
    assert not machine.alive
    assert store == {}


def test_a_vanished_sandbox_is_never_replaced_in_silence(cloud, tool):
    store = {}
    events = Delegate(tool_id=tool, store=store).stream(ENDLESS, key="k")
    machine = cloud.machines.get(next(events).sandbox_id)
    next(events)
    machine.end()
    with pytest.raises(SandboxGoneError):
        list(events)
    with pytest.raises(SandboxGoneError):
        Delegate(tool_id=tool, store=store).run("hello", key="k")
    started, *_ = Delegate(tool_id=tool, store=store, on_gone="replace").stream("hello", key="k")
    assert (started.is_new, started.replaced) == (True, True)
    assert len({submission.conversation for submission in cloud.submissions}) == 2


@only_worker
def test_a_sandbox_that_cannot_be_extended_gets_no_task(cloud, tool):
    delegate = Delegate()
    with delegate.lease("k") as sandbox:
        sandbox.extend(300)
    cloud.faults.add(Fault("SetSessionTtl", status=400, times=99))
    with pytest.raises(ProviderError, match="needs 990 s. Nothing was submitted"):
        delegate.run("hello", key="k")
    assert not cloud.submissions


@only_worker
@pytest.mark.parametrize("place", ["key", "endpoint"])
def test_overlapping_tasks_are_rejected(cloud, shared, place):
    options = {"endpoint": cloud.endpoint(shared.id), "tool_type": "CodeEnv"}
    options = options if place == "endpoint" else {}
    with contextlib.closing(Delegate(**options).stream(ENDLESS, key="k")) as events:
        next(events), next(events)
        with pytest.raises(SandboxBusyError):
            Delegate(**options).run("hello", key="k")
        assert Delegate(**options).run("hello", key="other").text == "Done: hello"
    assert Delegate(**options).run("again", key="k").text == "Done: again"
    assert bool(cloud.faults.count("Action=")) == (place == "key")


@pytest.mark.parametrize("image", ["old", "none"])
def test_an_incompatible_image_is_named_and_not_kept(cloud, tool, image):
    cloud.quirks.agent = image
    before = cloud.machines.living()
    with pytest.raises(UnsupportedError, match="image"):
        Delegate(tool_id=tool).run("hello", key="k")
    assert cloud.machines.living() == before


@only_a2a
def test_a_skill_image_needs_no_bash(cloud, tool):
    cloud.quirks.bash = False
    cloud.quirks.start_seconds = 0.2
    delegate = Delegate(tool_id=tool)
    assert [delegate.run(task, key="k").text for task in "ab"] == ["Done: a", "Done: b"]


def test_the_tool_type_is_discovered_once_or_given(cloud):
    before = cloud.machines.living()
    with pytest.raises(UnsupportedError, match="All-in-one has no agent"):
        Delegate(tool_id="t-aio").run("hello")
    assert not cloud.faults.count("CreateSession")
    for delegate, lookups in ((Delegate(), 1), (Delegate(tool_type="codeenv"), 0)):
        cloud.faults.clear()
        delegate.run("one"), delegate.run("two")
        assert cloud.faults.count("GetTool") == lookups + 2  # Each create asks about storage.
    wait_until(lambda: cloud.machines.living() == before)


def test_the_ttl_is_raised_to_cover_a_task(cloud):
    with contextlib.closing(Delegate(request_timeout="2h", ttl=60).stream("hello")) as events:
        machine = cloud.machines.get(next(events).sandbox_id)
        assert machine.expires - machine.created == pytest.approx(7200 + 90 + 240 + 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"request_timeout": 86400 - 90 - 240}, "below 86400"),
        ({"request_timeout": 0}, "above 0"),
        ({"expiry_buffer": -1}, "expiry_buffer"),
        ({"ready_timeout": float("nan")}, "ready_timeout"),
        ({"ttl": 59}, "60 to 86400"),
        ({"endpoint": "http://localhost:1/"}, "tool_type"),
        ({"endpoint": "localhost", "tool_type": "Skill"}, "endpoint"),
        ({"tool": "t-1"}, "tool_id"),
    ],
)
def test_construction_checks_everything_and_sends_nothing(cloud, options, cause):
    Delegate(request_timeout=86400 - 90 - 240 - 1)
    with pytest.raises(ConfigError, match=cause):
        Delegate(**options)
    assert not cloud.faults.requests


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (" ", {}),
        (b"bytes", {}),
        ("\ud800", {}),
        ("hello", {"key": ()}),
        ("hello", {"key": ("user", 7)}),
        ("hello", {"task_id": "1"}),
        ("hello", {"sandbox": "s-1"}),
        ("hello", {"inbound_auth": "two\nlines"}),
    ],
)
def test_a_bad_task_sends_nothing(cloud, task, options):
    with pytest.raises(ConfigError):
        Delegate().run(task, **options)
    assert not cloud.faults.requests


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_events_are_read_however_the_stream_is_cut(size, newline):
    text = ': ping\n\nid: 1\ndata: {"a":\ndata: "é\u2028"}\n\ndata:{"b":2}\n\ndata: {"cut":1}\n'
    data = text.replace("\n", newline).encode()

    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def main():
        return [each async for each in agent.server_events(httpx.Response(200, content=chunks()))]

    assert asyncio.run(main()) == [{"a": "é\u2028"}, {"b": 2}]
