import os
from unittest import mock

import pytest

from sandplug import open_sandbox
from tests.egress.site import TOKEN, Greeter
from tests.egress.world import PRIVATE, World
from tests.support.backends import tool


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    tool("curl")
    usual = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    with World(tmp_path_factory.mktemp("world")) as world:
        world.serve(5432, Greeter)
        ours = {"SSL_CERT_FILE": str(world.authority), "API_TOKEN": TOKEN}
        with mock.patch.dict(os.environ, usual | ours, clear=True):
            yield world


@pytest.fixture
def seen(world):
    world.seen.clear()
    return world.seen


@pytest.fixture(scope="module")
def listed(world):
    """A sandbox with a list of hosts. It trusts the world's authority, as it would a public one."""
    hosts = [
        *("API.test", "*.wild.test", "db.test:5432", "loop.test:8080", "near.test"),
        *("localhost:8080", "six.test:8006", "api.test:8443", "db.test:81", f"{PRIVATE}:8443"),
    ]
    trust = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT")
    with open_sandbox("local", network=hosts, env=dict.fromkeys(trust, "/tmp/ca.pem")) as sandbox:
        sandbox.write("/tmp/ca.pem", world.authority.read_text())
        yield sandbox


@pytest.fixture(scope="module")
def hiding(world):
    hidden = {"API_TOKEN": "api.test,git.test,untrusted.test,localhost:8443,*.a.wild.test"}
    with open_sandbox("local", network="api.test,other.test", hidden_env=hidden) as sandbox:
        sandbox.write("/tmp/ca.pem", world.authority.read_text())
        yield sandbox
