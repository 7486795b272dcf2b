import dataclasses

import google.auth
import pytest

from sandplug_vertex.emulator import VertexEmulator


@pytest.fixture(scope="module", autouse=True)
def no_default_credentials():
    def refuse(*_, **__):
        pytest.fail("something looked for default credentials")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(google.auth, "default", refuse)
        yield


@pytest.fixture(scope="module")
def emulator(no_default_credentials):
    with VertexEmulator() as emulator, emulator.activated():
        yield emulator


@pytest.fixture
def fresh(no_default_credentials):
    """An emulator with nothing in it."""
    with VertexEmulator() as emulator, emulator.activated():
        yield emulator


@pytest.fixture
def tuned(emulator):
    """The module's emulator, whose behaviour and faults are put back after the test."""
    before = dataclasses.asdict(emulator.behaviour)
    emulator.faults.clear()
    yield emulator
    emulator.faults.clear()
    vars(emulator.behaviour).update(before)
