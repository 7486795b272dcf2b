import pytest

from sandplug import list_sandboxes, open_sandbox
from tests.integrations.support import QUIET


@pytest.fixture(scope="package", autouse=True)
def quiet_frameworks(tmp_path_factory):
    """No framework reports anywhere, or writes to the home folder."""
    home = tmp_path_factory.mktemp("frameworks")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in QUIET.items():
            patch.setenv(name, value)
        for name in ("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
            patch.setenv(name, str(home))
        yield


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def census():
    """Lists the local sandboxes made during the test, and destroys those that it leaves."""
    before = {each.id for each in list_sandboxes("local")}

    def new_uris():
        return [each.uri for each in list_sandboxes("local") if each.id not in before]

    yield new_uris
    for uri in new_uris():
        open_sandbox(uri).destroy()
