import pytest

from sandplug.testing import ProviderContract


class TestDaytona(ProviderContract):
    @pytest.fixture(scope="class")
    def sandbox_spec(self, emulator):
        return "daytona"
