"""A list of hosts and hidden variables, on an engine on this machine."""

import os

import pytest

from sandplug import ConfigError, create_sandbox, delete_snapshot, open_sandbox
from tests.docker.doubles import Proxy, serving
from tests.docker.test_containers import add_program
from tests.egress.conftest import world  # noqa: F401
from tests.egress.site import TOKEN
from tests.support.podman import make_image_root


def test_it_holds_for_any_user_and_for_a_fork(world, engine, tmp_path, private_state):  # noqa: F811
    add_program(make_image_root(tmp_path), "curl")
    engine.import_image("localhost/curl", tmp_path)
    options = {"network": "other.test", "hidden_env": {"API_TOKEN": "api.test"}, "user": "agent"}
    options |= {"image": "localhost/curl", "host": f"unix://{engine.socket}"}
    line = 'curl -sS -H "X-Key: $API_TOKEN" https://api.test other.test git.test:8080 2>&-'
    with open_sandbox("docker", **options) as parent, create_sandbox(parent.uri) as attached:
        with attached.fork() as fork:
            for sandbox in (attached, fork):
                assert sandbox.execute(line).output == "hellohello"
                assert [each.headers["X-Key"] == TOKEN for each in world.seen[-2:]] == [True, False]
                assert sandbox.denied_hosts() == ["git.test:8080"]
        assert TOKEN not in str(engine.api("GET", f"/containers/{parent.id}/json"))
        snapshot = parent.snapshot()
    assert not os.listdir(f"{private_state}/sandplug-0/docker")
    with create_sandbox("docker", snapshot=snapshot, host=options["host"]) as restored:
        assert (
            restored.execute("echo $API_TOKEN$SSL_CERT_FILE; ls /sys/class/net").output == "\nlo\n"
        )
    delete_snapshot("docker", snapshot, host=options["host"])


def test_it_is_refused_where_it_cannot_hold(engine, monkeypatch):
    before = engine.containers()
    with serving(Proxy(engine)) as proxy:
        proxy.rewrite = {b'"DefaultRuntime":"runc"': b'"DefaultRuntime":"kata"'}
        with pytest.raises(ConfigError, match="kata has a network of its own"):
            open_sandbox(engine.spec, host=proxy.host, network="api.test")
    # As with Docker Desktop, whose containers run in a virtual machine.
    monkeypatch.setattr("sandplug_docker._filtering.Path.glob", lambda *_: [])
    with pytest.raises(ConfigError, match="cannot be seen from here"):
        open_sandbox(engine.spec, network="api.test")
    assert engine.containers() == before
