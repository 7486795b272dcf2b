import pytest

from sandplug.testing import ProviderContract


class TestAgentKit(ProviderContract):
    @pytest.fixture(scope="class")
    def sandbox_spec(self, emulator):
        return "agentkit"
