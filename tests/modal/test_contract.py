import pytest

from sandplug.testing import ProviderContract


class TestModal(ProviderContract):
    @pytest.fixture(scope="class")
    def sandbox_spec(self, emulator):
        return "modal"
