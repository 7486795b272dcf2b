import pytest

from sandplug import ConfigError, ProviderError, Sandbox, SandboxGoneError, create_sandbox
from sandplug.testing import FaultySandbox
from tests.support.backends import Shell


@pytest.fixture
def backend(tmp_path):
    return Shell(tmp_path)


@pytest.mark.parametrize(
    ("fault", "arrivals"),
    [("lose_requests", 1), ("lose_replies", 3), ("clip_replies", 3), ("repeat_requests", 2)],
)
def test_each_fault_strikes_on_its_side_of_the_backend(backend, fault, arrivals):
    flaky = FaultySandbox(Sandbox.wrap(backend))
    getattr(flaky, fault)(2)
    assert flaky.ls() == []
    assert backend.calls == arrivals
    assert flaky.faults == (1 if fault == "repeat_requests" else 2)


def test_the_same_seed_loses_the_same_calls(backend):
    def faults_after_each_call(seed):
        flaky = FaultySandbox(Sandbox.wrap(backend), loss=0.3, seed=seed)
        return [flaky.stat(".") and flaky.faults for _ in range(12)]

    assert faults_after_each_call(1) == faults_after_each_call(1) != faults_after_each_call(2)


def test_heal_ends_ordered_and_random_faults(local):
    flaky = FaultySandbox(local, loss=1)
    flaky.fail(ProviderError("down"), 10**9)
    with pytest.raises(ProviderError, match="down"):
        flaky.ls()
    flaky.heal()
    assert flaky.execute("echo up").output == "up\n" and flaky.faults == 1


def test_it_has_the_settings_and_abilities_of_the_sandbox():
    with create_sandbox("local", env={"A": "1"}, workdir="/workspace/a") as sandbox:
        flaky = FaultySandbox(sandbox)
        assert flaky.execute("echo $A $PWD").output == "1 /workspace/a\n"
        assert (flaky.uri, flaky.provider) == (sandbox.uri, "local")
        assert flaky.endpoint(8000).url.startswith("http://127.0.0.1:")


def test_closing_or_destroying_it_leaves_the_sandbox(local):
    flaky = FaultySandbox(local)
    flaky.stall(5)
    flaky.destroy()
    with pytest.raises(SandboxGoneError):
        flaky.ls()
    assert local.ls() == []


def test_bad_arguments_are_named(local, backend):
    with pytest.raises(ConfigError, match="Sandbox.wrap"):
        FaultySandbox(backend)
    for loss in (30, -0.1, float("nan"), "0.3"):
        with pytest.raises(ConfigError, match="from 0 to 1"):
            FaultySandbox(local, loss=loss)
    with pytest.raises(ConfigError, match="count"):
        FaultySandbox(local).lose_replies(0)
    with pytest.raises(ConfigError, match="exception"):
        FaultySandbox(local).fail("down")
