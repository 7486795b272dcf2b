import pytest

from sandplug_runloop.emulator import RunloopEmulator


@pytest.fixture(scope="module")
def emulator():
    with RunloopEmulator() as emulator, emulator.activated():
        yield emulator
