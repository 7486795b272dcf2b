import pytest

from tests.support.logged_services import LoggedService


@pytest.fixture
def log(emulator):
    return emulator.dataplane.history


class TestLangSmith(LoggedService):
    spec = "langsmith"
    quota = "most_sandboxes"
    build_route = "^POST .*/boxes/.*/snapshot$"
    sdk_method = "langsmith.sandbox.Sandbox.run"
