import pytest

from sandplug_e2b.emulator import E2BEmulator
from tests.support.emulated import nothing_left, shared  # noqa: F401


@pytest.fixture(scope="module")
def emulator():
    with E2BEmulator() as emulator, emulator.activated():
        yield emulator
