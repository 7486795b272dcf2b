import pytest

from sandplug_langsmith.emulator import LangSmithEmulator


@pytest.fixture(scope="module")
def emulator():
    with LangSmithEmulator() as emulator, emulator.activated():
        yield emulator
