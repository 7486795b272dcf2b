import contextlib
import os
import shutil
import tempfile
import threading

import pytest

from sandplug import list_sandboxes, open_sandbox
from sandplug._config import spec as specs
from sandplug._lifecycle import ownership
from sandplug._provider import waiting
from sandplug._sessions import locks
from tests.lifecycle.cloud import CloudProvider, Service
from tests.lifecycle.helpers import eventually


@pytest.fixture(autouse=True)
def state(monkeypatch):
    """Each test sees only its own sandboxes, and leaves none."""
    folder = tempfile.mkdtemp(prefix="sandplug-life-")
    os.chmod(folder, 0o1777)
    monkeypatch.setenv("SANDPLUG_STATE_DIR", folder)
    yield folder
    monkeypatch.setenv("SANDPLUG_STATE_DIR", folder)
    for info in [*list_sandboxes("local"), *list_sandboxes("host")]:
        with contextlib.suppress(Exception):
            open_sandbox(info.uri).destroy()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def cloud(monkeypatch, state):
    """The service behind the provider `cloud`. Every client of it must end up closed."""
    service, load = Service(), specs.load_provider
    monkeypatch.setattr(CloudProvider, "service", service, raising=False)
    monkeypatch.setattr(
        specs, "load_provider", lambda name: CloudProvider if name == "cloud" else load(name)
    )
    for module in (ownership, waiting):
        monkeypatch.setattr(module, "PAUSES", (0.01, 0.02, 0.03, 0.04))
    yield service
    service.stop()
    eventually(lambda: not service.open_clients, 10)


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "setup.sh").write_text(text)
        return tmp_path / "setup.sh"

    return write


@pytest.fixture(params=["bwrap", "unshare"])
def spec(request):
    return f"local?engine={request.param}"


@pytest.fixture
def many_machines(monkeypatch, tmp_path):
    """Each thread stands for a machine, and has its own folder of locks."""

    def folder():
        (path := tmp_path / threading.current_thread().name).mkdir(exist_ok=True)
        return str(path)

    monkeypatch.setattr(locks, "_folder", folder)
