import pytest

from sandplug_modal.emulator import ModalEmulator
from tests.support.emulated import nothing_left, shared  # noqa: F401


@pytest.fixture(scope="module")
def emulator():
    with ModalEmulator() as emulator, emulator.activated():
        yield emulator
