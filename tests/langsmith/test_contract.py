import pytest

from sandplug.testing import ProviderContract


class TestLangSmith(ProviderContract):
    @pytest.fixture(scope="class")
    def sandbox_spec(self, emulator):
        return "langsmith"
