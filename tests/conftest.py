import os
import shutil
import signal
import tempfile
from pathlib import Path

import certifi
import pytest
from hypothesis import HealthCheck, settings

from sandplug import create_sandbox
from tests.support import guard
from tests.support.backends import TRANSPORTS, open_transport

# A folder with requirements of its own has an environment of its own, and runs only when named.
collect_ignore = [path.parent.name for path in Path(__file__).parent.glob("*/requirements.txt")]
collect_ignore.append("kubernetes")  # It runs inside tests.kubernetes.cluster.

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SANDPLUG_TEST_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# A run started in the background ignores SIGINT, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_state():
    """Tests list and reap sandboxes, and must never meet those of whoever runs them."""
    folder = tempfile.mkdtemp(prefix="sandplug-tests-")
    os.chmod(folder, 0o1777)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDPLUG_STATE_DIR", folder)
        patch.setenv("XDG_CACHE_HOME", f"{folder}/cache")
        patch.setenv("XDG_DATA_HOME", f"{folder}/data")
        patch.delenv("SANDPLUG_SANDBOX", raising=False)
        yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module", autouse=True)
def one_authority(request, private_state):
    """Each new SDK client reads the trust store, which takes 0.1 s. Emulators need none of it."""
    folder = request.path.parent.name
    is_emulated = any(request.config.rootpath.glob(f"packages/sandplug-{folder}/src/*/emulator"))
    with pytest.MonkeyPatch.context() as patch:
        if is_emulated or folder in ("everywhere", "kit", "manual", "promises"):
            first, end, _ = Path(certifi.where()).read_bytes().partition(b"END CERTIFICATE-----")
            (store := Path(private_state, "one-authority.pem")).write_bytes(first + end)
            for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
                patch.setenv(name, str(store))
        yield


@pytest.fixture(autouse=True)
def loopback_only():
    yield
    escapes, guard.escapes[:] = guard.escapes[:], []
    assert not escapes, "the test tried to leave loopback"


@pytest.fixture(autouse=True)
def emulated_network(request, monkeypatch):
    """For the rules that need an outside, an emulator's machines may reach a server of ours."""
    if not {"emulator", "outside_url"} <= set(request.fixturenames):
        yield
        return
    from sandplug.testing._kit.options import loopback_server

    with loopback_server() as url:
        monkeypatch.setattr(request.getfixturevalue("emulator").machines, "online", True)
        monkeypatch.setattr(request.cls, "reachable_url", url)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") and "could not import" in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture
def local():
    with create_sandbox("local") as sandbox:
        yield sandbox


@pytest.fixture(scope="module", params=TRANSPORTS)
def anywhere(request):
    """One sandbox for a module's tests, on each transport in turn."""
    with open_transport(request.param) as sandbox:
        yield sandbox
