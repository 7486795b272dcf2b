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

    @pytest.mark.xfail(reason="calls take turns in one interpreter, a second each", run=False)
    def test_60_async_commands_run_at_once(self, sb):
        super().test_60_async_commands_run_at_once(sb)


@pytest.mark.slow
class TestJavaScript(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, emulator):
        return "vertex?kind=code&language=javascript"
