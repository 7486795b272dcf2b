from pathlib import Path

import pytest

from sandplug._local.connection import KeeperConnection
from tests.kit import broken


@pytest.fixture
def broken_providers(tmp_path_factory, monkeypatch):
    """Installs them, in this process and its children, and ends what they leave behind."""
    folder = tmp_path_factory.mktemp("site")
    broken.install(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", f"{folder}:{Path(__file__).parents[2]}")
    yield
    for provider_class in broken.FLAWED.values():
        provider = provider_class(provider_class.options_model())
        for info in provider.list({}):
            KeeperConnection.destroy(provider.attach(info.id))
