import pytest

from sandplug import create_sandbox
from sandplug_modal.emulator import ModalEmulator


@pytest.fixture(scope="module")
def emulator():
    with ModalEmulator() as emulator, emulator.activated():
        yield emulator


@pytest.fixture(scope="module")
def sandbox(emulator):
    with create_sandbox("modal") as sandbox:
        yield sandbox
