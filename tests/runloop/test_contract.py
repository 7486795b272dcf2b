import pytest

from sandplug.testing import ProviderContract


class TestRunloop(ProviderContract):
    @pytest.fixture(scope="class")
    def sandbox_spec(self, emulator):
        return "runloop"
