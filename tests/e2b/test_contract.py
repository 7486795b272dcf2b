import pytest

from sandplug.testing import ProviderContract


class TestE2B(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, emulator):
        return "e2b"
