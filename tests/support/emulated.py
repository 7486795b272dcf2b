"""Fixtures for a module whose `emulator` fixture is started and activated."""

import pytest

from sandplug import create_sandbox


@pytest.fixture(scope="module")
def shared(emulator):
    """One sandbox for the module's tests."""
    with create_sandbox(emulator.variables()["SANDPLUG_SANDBOX"]) as sandbox:
        yield sandbox


@pytest.fixture
def nothing_left(emulator, shared):
    """Starts a test with no faults or requests on record, and fails it if it leaves a sandbox."""
    emulator.faults.clear()
    yield
    emulator.faults.clear()
    left = [machine for machine in emulator.machines.living() if machine.id != shared.id]
    for machine in left:
        machine.end()
    assert not left
