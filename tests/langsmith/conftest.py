import pytest

from sandplug_langsmith.emulator import LangSmithEmulator
from tests.support.emulated import nothing_left, shared  # noqa: F401


@pytest.fixture(scope="module")
def emulator():
    with LangSmithEmulator() as emulator, emulator.activated():
        yield emulator
