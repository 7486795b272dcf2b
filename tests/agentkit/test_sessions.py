"""The life of a Session."""

import subprocess
import sys
import time

import pytest

import sandplug
from sandplug import (
    ConfigError,
    ProviderError,
    SandboxGoneError,
    UnsupportedError,
    create_sandbox,
    open_sandbox,
)
from sandplug.testing.emulation import Fault
from sandplug_agentkit import _tool


def seconds_left(cloud, sandbox):
    return cloud.machines.get(sandbox.id).expires - time.time()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ttl": 59}, "60 to 86400"),
        ({"ttl": "25h"}, "60 to 86400"),
        ({"image": "ubuntu"}, "image"),
        ({"access_key": "half"}, "together"),
        ({"api_key": "two\nhidden"}, "one line"),
        ({"endpoint": "ftp://localhost/?Authorization=hidden"}, "http or https"),
        ({"endpoint": "http://me:hidden@localhost/"}, "user name"),
        ({"endpoint": "http://localhost:1/?Authorization=hidden", "ttl": 600}, "ttl"),
    ],
)
def test_bad_options_are_refused_before_any_request(cloud, options, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        open_sandbox("agentkit", **options)
    assert "hidden" not in str(caught.value)
    assert not cloud.faults.requests


def test_a_missing_tool_id_is_named(cloud, monkeypatch):
    monkeypatch.delenv("AGENTKIT_TOOL_ID")
    with pytest.raises(ConfigError, match="AGENTKIT_TOOL_ID"):
        open_sandbox("agentkit")


def test_importing_the_package_loads_no_http_library():
    program = "import sys, sandplug_agentkit; assert 'httpx' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_listed_uri_names_the_tool_as_the_sandboxs_own_does(cloud):
    with create_sandbox("agentkit") as sandbox:
        assert [info.uri for info in sandplug.list_sandboxes("agentkit")] == [sandbox.uri]


def test_a_slow_start_is_awaited(cloud):
    cloud.quirks.start_seconds = 0.5
    cloud.faults.add(Fault("GetSession", status=404, times=2))
    with create_sandbox("agentkit?ttl=10m&agent_env.MODEL=small") as sandbox:
        assert sandbox.execute("echo $MODEL").output == "small\n"
        assert 500 < seconds_left(cloud, sandbox) <= 600


def test_a_session_that_comes_up_after_an_error_is_adopted(cloud):
    cloud.quirks.create = "late"
    with create_sandbox("agentkit") as sandbox:
        assert [machine.id for machine in cloud.machines.living()] == [sandbox.id]
    assert cloud.faults.count("CreateSession") == 1


@pytest.mark.parametrize(
    ("mode", "cause"), [("broken", "ErrCreateSessionFail"), ("failed", "failed to start")]
)
def test_a_failed_start_is_reported_and_leaves_nothing(cloud, monkeypatch, mode, cause):
    monkeypatch.setattr(_tool, "LATE_START_SECONDS", 0.1)
    cloud.quirks.create = mode
    with pytest.raises(ProviderError, match=cause):
        open_sandbox("agentkit")
    assert not cloud.machines.living()


@pytest.mark.parametrize("ttl_from", ["now", "creation"])
def test_an_extension_is_right_whatever_the_ttl_counts_from(cloud, ttl_from):
    cloud.quirks.ttl_from = ttl_from
    with create_sandbox("agentkit") as sandbox:
        cloud.machines.get(sandbox.id).created -= 5000
        for ttl in (7200, 120):
            sandbox.extend(ttl)
            assert ttl - 60 < seconds_left(cloud, sandbox) < ttl + 10
        with pytest.raises(ConfigError, match="60 to 86400"):
            sandbox.extend(30)


def test_an_extension_that_falls_short_is_an_error(cloud):
    cloud.quirks.ttl_from = "creation"
    with create_sandbox("agentkit") as sandbox:
        cloud.machines.get(sandbox.id).created -= 86000
        with pytest.raises(ProviderError, match=r"only \d+ s more, not 3600"):
            sandbox.extend(3600)


def test_a_pause_survives_lost_replies_and_a_new_token(cloud):
    with create_sandbox("agentkit") as sandbox, create_sandbox(sandbox.uri) as other:
        sandbox.write("note", "kept")
        faults = [cloud.faults.add(Fault(name, after=True)) for name in ("Pause", "Resume")]
        sandbox.pause()
        assert [info.state for info in sandplug.list_sandboxes("agentkit")] == ["paused"]
        with pytest.raises(ProviderError, match="is paused"):
            other.read("note")
        sandbox.resume()
        assert other.read("note").text == "kept"
        assert [fault.times for fault in faults] == [0, 0]
        assert seconds_left(cloud, sandbox) > 3000


def test_a_restored_session_is_not_taken_for_its_origin(cloud):
    sessions = sandplug.Sessions("agentkit")
    with sessions.lease("origin") as origin:
        origin.write("note", "saved")
        snapshot = origin.snapshot()
    with create_sandbox("agentkit", snapshot=snapshot) as restored:
        sessions.end("origin")
        assert restored.read("note").text == "saved"
        assert [info.id for info in sandplug.list_sandboxes("agentkit")] == [restored.id]
    with (
        pytest.raises(ConfigError, match="could not find it"),
        sandplug.Sessions("agentkit", snapshot=snapshot).lease("other"),
    ):
        pass

    cloud.faults.add(Fault("FromSnapshot", status=429))
    cloud.faults.add(Fault("FromSnapshot", after=True))
    with pytest.raises(ProviderError, match="may have started"):
        open_sandbox("agentkit", snapshot=snapshot)
    assert len(sandplug.list_sandboxes("agentkit")) == len(cloud.machines.living()) == 1

    sandplug.delete_snapshot("agentkit", snapshot)
    with pytest.raises(ConfigError, match="no snapshot"):
        open_sandbox("agentkit", snapshot=snapshot)


def test_a_tool_without_snapshots_says_so(cloud):
    cloud.quirks.snapshots = False
    with create_sandbox("agentkit") as sandbox:
        with pytest.raises(UnsupportedError, match="EnableSnapshot"):
            sandbox.snapshot()
        assert len(sandplug.list_sandboxes("agentkit")) == 1


def test_an_endpoint_needs_no_control_plane_and_is_left_running(cloud, monkeypatch):
    with create_sandbox("agentkit") as owner:
        url = cloud.endpoint(owner.id)
        cloud.faults.clear()
        with monkeypatch.context() as patch:
            patch.delenv("VOLCENGINE_SECRET_KEY")
            patch.delenv("AGENTKIT_TOOL_ID")
            with create_sandbox("agentkit", endpoint=url) as guest:
                guest.write("note", "hi")
                assert not guest.capabilities.extend
        assert not cloud.faults.count("Action=")
        assert owner.read("note").text == "hi"
    with pytest.raises(SandboxGoneError):
        open_sandbox(owner.uri)
