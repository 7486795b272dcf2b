import pytest

from sandplug.testing import ProviderContract


class TestDocker(ProviderContract):
    @pytest.fixture(scope="class")
    def sandbox_spec(self, engine):
        return engine.spec
