from pathlib import Path

import pytest

from sandplug._local.providers import LocalProvider
from tests.kit import broken


@pytest.fixture
def broken_providers(tmp_path_factory, monkeypatch):
    """Installs them, in this process and its children, and ends what they leave behind."""
    folder = tmp_path_factory.mktemp("site")
    broken.install(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", f"{folder}:{Path(__file__).parents[2]}")
    yield
    provider = LocalProvider(LocalProvider.options_model())
    for name in broken.FLAWED:
        provider.name = name  # The sandboxes of each lie in a folder of its name.
        for info in provider.list({}):
            provider.attach(info.id).destroy()
