import pytest

from sandplug.testing import ProviderContract


class TestShell(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, emulator):
        return "vertex"


@pytest.mark.slow
class TestPython(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, emulator):
        return "vertex?kind=code"


@pytest.mark.slow
class TestJavaScript(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, emulator):
        return "vertex?kind=code&language=javascript"
