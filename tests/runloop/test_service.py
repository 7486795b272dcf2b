"""Runloop's log, its builds, and what it is left with."""

import pytest

import sandplug
from sandplug import create_sandbox, open_sandbox
from sandplug.testing.emulation import Fault
from tests.support.logged_services import LoggedService, killed_after

pytestmark = pytest.mark.usefixtures("nothing_left")


@pytest.fixture
def log(emulator):
    return emulator.executions.log


@pytest.fixture(autouse=True)
def no_policy_or_object_left(emulator):
    yield
    account = emulator.account
    assert (account.policies, account.objects) == ({}, {})
    assert not [view for view in account.blueprints.values() if view["status"] == "failed"]


class TestRunloop(LoggedService):
    spec = "runloop"
    quota = "most_devboxes"
    build_route = "^POST /v1/blueprints$"
    sdk_method = "runloop_api_client.resources.DevboxesResource.execute"


@pytest.mark.parametrize(
    ("network", "granted"),
    [
        ("off", {}),
        (
            "*.example.com,10.1.2.3",
            {"allowed_hostnames": ["*.example.com"], "allowed_cidrs": [{"cidr": "10.1.2.3/32"}]},
        ),
    ],
)
def test_a_policy_goes_with_its_devbox_whoever_destroys_it(emulator, network, granted):
    emulator.faults.add(Fault("^POST /v1/network-policies$", after=True))
    with create_sandbox("runloop", network=network, keep=True) as sandbox:
        (policy,) = emulator.account.policies.values()
    assert {name: value for name, value in policy["egress"].items() if value} == granted
    open_sandbox(sandbox.uri).destroy()


def test_a_failed_create_leaves_no_policy(emulator, monkeypatch):
    with pytest.raises(sandplug.ConfigError):
        open_sandbox("runloop?network=off&blueprint=absent")
    monkeypatch.setattr(emulator, "boots", False)
    with pytest.raises(sandplug.ProviderError, match="did not start"):
        open_sandbox("runloop?network=off")


def test_reap_finds_the_paused_devbox_and_the_policy_of_a_killed_owner(emulator):
    with killed_after(emulator, "runloop?network=off", then="sb.pause()") as owner:
        assert owner.stdout.readline()
        assert not sandplug.reap("runloop")
        assert emulator.account.policies
    assert [info.state for info in sandplug.reap("runloop")] == ["paused"]


def test_reap_finds_the_policy_of_a_kept_devbox_once_it_has_expired(emulator):
    with create_sandbox("runloop?network=off", keep=True) as sandbox:
        (policy,) = emulator.account.policies.values()
    policy["create_time_ms"] -= 7200_000
    sandplug.reap("runloop")
    assert emulator.account.policies
    emulator.machines.get(sandbox.id).end()
    sandplug.reap("runloop")
