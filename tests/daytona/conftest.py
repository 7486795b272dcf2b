import pytest

from sandplug import create_sandbox
from sandplug_daytona.emulator import DaytonaEmulator


@pytest.fixture(scope="module")
def emulator():
    with DaytonaEmulator() as emulator, emulator.activated():
        yield emulator


@pytest.fixture(scope="module")
def sandbox(emulator):
    with create_sandbox("daytona") as sandbox:
        yield sandbox
