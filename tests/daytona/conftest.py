import pytest

from sandplug_daytona.emulator import DaytonaEmulator
from tests.support.emulated import nothing_left, shared  # noqa: F401


@pytest.fixture(scope="module")
def emulator():
    with DaytonaEmulator() as emulator, emulator.activated():
        yield emulator
