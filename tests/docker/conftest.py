import pytest

from sandplug import create_sandbox
from tests.support.podman import podman_engine


@pytest.fixture(scope="module")
def engine():
    with podman_engine() as engine:
        yield engine
        assert not engine.containers(), "a test left a container behind"


@pytest.fixture(scope="module")
def sandbox(engine):
    with create_sandbox(engine.spec) as sandbox:
        yield sandbox
