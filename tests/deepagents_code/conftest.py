import pytest

from tests.integrations.support import QUIET


@pytest.fixture(scope="package", autouse=True)
def home(tmp_path_factory):
    """Deep Agents Code fixes its folder when it is imported, so tests import it after this."""
    folder = tmp_path_factory.mktemp("deepagents")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**QUIET, "DEEPAGENTS_HOME": str(folder)}.items():
            patch.setenv(name, value)
        yield folder
