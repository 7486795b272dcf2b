import pytest

from sandplug.testing import ProviderContract


class TestAgentKit(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, emulator):
        return "agentkit"
