import pytest

from sandplug.testing import ProviderContract


class TestDocker(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, engine):
        return engine.spec
