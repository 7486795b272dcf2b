import dataclasses
import os

import pytest

from sandplug_agentkit.emulator import AgentKitEmulator


@pytest.fixture(scope="module")
def emulator():
    with AgentKitEmulator() as emulator, emulator.activated():
        yield emulator


@pytest.fixture(autouse=True)
def no_real_role_file(monkeypatch):
    monkeypatch.setenv("SANDPLUG_AGENTKIT_ROLE_FILE", os.devnull)


@pytest.fixture
def cloud(emulator):
    """The emulator, put back as it was after the test."""
    quirks, machines = dataclasses.asdict(emulator.quirks), emulator.machines.living()
    kept = {machine.id for machine in machines}
    emulator.faults.clear()
    emulator.submissions.clear()
    yield emulator
    emulator.faults.clear()
    vars(emulator.quirks).update(quirks)
    for machine in emulator.machines.living():
        if machine.id not in kept:
            machine.end()
