import pytest

from sandplug.testing import ProviderContract


class TestModal(ProviderContract):
    short_ttl = 10

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, emulator):
        return "modal"
