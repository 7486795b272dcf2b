import json
import os

import pytest

from sandplug import AuthError, ConfigError, create_sandbox, open_sandbox
from sandplug_docker._logins import _registry_of
from tests.docker.doubles import Registry, serving
from tests.support.podman import archive_of

PRIVATE = f"{Registry.HOST}/private:1"


@pytest.fixture(scope="module")
def registry(engine):
    layer = archive_of(engine.folder / "rootfs")
    with serving(engine.in_its_network(lambda: Registry(layer))) as registry:
        yield registry


@pytest.fixture
def configure(engine, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(registry, "is_private", True)
    yield lambda **config: (tmp_path / "config.json").write_text(json.dumps(config))
    engine.api("DELETE", f"/images/{PRIVATE}")


def origin_of(image):
    with create_sandbox("docker", image=image) as sandbox:
        return sandbox.execute("printf $ORIGIN").output


def test_a_missing_image_is_pulled_once(registry):
    assert origin_of(f"{Registry.HOST}/public") == "registry"
    assert "/v2/public/manifests/latest" in registry.requests
    registry.requests.clear()
    assert origin_of(f"{Registry.HOST}/public@{registry.digest}") == "registry"
    assert not registry.requests


def test_an_unknown_tag_is_named(registry):
    with pytest.raises(ConfigError, match="Cannot pull .*public:nosuch.*manifest unknown"):
        open_sandbox("docker", image=f"{Registry.HOST}/public:nosuch")


def test_a_private_image_needs_the_right_login(configure):
    configure(auths={Registry.HOST: {"auth": "YWdlbnQ6aHVudGVyMg=="}})
    with pytest.raises(AuthError, match="docker login") as refusal:
        open_sandbox("docker", image=PRIVATE)
    assert "hunter2" not in str(refusal.value)
    configure(auths={Registry.HOST: {"auth": Registry.LOGIN}})
    assert origin_of(PRIVATE) == "registry"


def test_a_credential_helper_is_asked(configure, tmp_path, monkeypatch):
    configure(credsStore="tests")
    with pytest.raises(AuthError):
        open_sandbox("docker", image=PRIVATE)
    helper = tmp_path / "docker-credential-tests"
    login = json.dumps({"Username": "agent", "Secret": "pass:word"})
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {Registry.HOST}' ] && echo '{login}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert origin_of(PRIVATE) == "registry"


def test_a_login_goes_only_to_its_own_registry():
    hub = {_registry_of(name) for name in ("python:3.12", "team/app", "docker.io/team/app")}
    assert len(hub) == 1
    others = ("localhost/app", "example.com/team/app:1", "host:5000/app")
    assert [*map(_registry_of, others)] == ["localhost", "example.com", "host:5000"]
