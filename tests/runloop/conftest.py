import pytest

from sandplug_runloop.emulator import RunloopEmulator
from tests.support.emulated import nothing_left, shared  # noqa: F401


@pytest.fixture(scope="module")
def emulator():
    with RunloopEmulator() as emulator, emulator.activated():
        yield emulator
