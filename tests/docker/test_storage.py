"""Builds, volumes, snapshots' labels and forks."""

import base64
import json

import pytest

from sandplug import (
    ConfigError,
    create_sandbox,
    delete_snapshot,
    list_snapshots,
    open_sandbox,
)
from sandplug_docker import _logins
from tests.docker.doubles import Proxy, serving
from tests.support.podman import IMAGE


def test_a_dockerfile_is_built_once_for_each_content(engine, tmp_path):
    lines = [f"FROM {IMAGE}", "COPY . /app", "RUN echo built >/app/log", "WORKDIR /app", "ENV A=b"]
    (tmp_path / "Agent.Dockerfile").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (tmp_path / ".dockerignore").write_text("secret\r\n*Dockerfile\r\n")
    for name in ("secret", "source"):
        (tmp_path / name).write_text("one")
    with serving(Proxy(engine)) as proxy:
        spec = {"dockerfile": tmp_path / "Agent.Dockerfile", "host": proxy.host}
        for changed, builds in (("secret", 1), ("secret", 1), ("source", 2)):
            (tmp_path / changed).write_text((tmp_path / changed).read_text() + "+")
            with create_sandbox("docker", **spec) as sandbox:
                said = sandbox.execute("cat log source; echo $A; test -e secret")
            assert (said.output, said.exit_code) == (f"built\none{'+' if builds > 1 else ''}b\n", 1)
            assert proxy.requests.count("POST /build") == builds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [("RUN echo $((6 * 7)) went wrong; false", "42 went wrong"), ("FORM x", "FORM")],
)
def test_a_failed_build_says_why_and_leaves_no_container(engine, tmp_path, line, cause):
    before = engine.api("GET", "/v4.0.0/libpod/containers/json?all=1&external=1")[1]
    (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\n{line}\n")
    with pytest.raises(ConfigError, match=f"(?s)Cannot build .*Dockerfile.*{cause}"):
        open_sandbox("docker", dockerfile=tmp_path / "Dockerfile")
    after = engine.api("GET", "/v4.0.0/libpod/containers/json?all=1&external=1")[1]
    assert len(after) == len(before)


def test_a_build_gets_only_the_logins_of_its_images(tmp_path, monkeypatch):
    login = {"auth": base64.b64encode(b"me:word").decode()}
    (tmp_path / "config.json").write_text(json.dumps({"auths": {"a.test": login, "b.test": login}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    header = _logins.for_build(["a.test/app", "python"])["X-Registry-Config"]
    assert json.loads(base64.urlsafe_b64decode(header)) == {
        "a.test": {"username": "me", "password": "word", "serveraddress": "a.test"}
    }


@pytest.mark.slow
def test_a_new_volume_is_open_to_any_user_and_then_keeps_its_mode(engine):
    with create_sandbox(engine.spec, user="agent", volumes={"/data": "shared"}) as sandbox:
        sandbox.write("/data/note", "kept")
    with create_sandbox(engine.spec, volumes={"/data": "shared"}) as sandbox:
        sandbox.execute("chmod 750 /data")
    with create_sandbox(engine.spec, volumes={"/other": "shared"}, workdir="/other") as sandbox:
        assert sandbox.execute("cat note; stat -c %a .").output == "kept750\n"


@pytest.mark.slow
def test_a_snapshots_labels_are_text_and_are_not_inherited(engine, sandbox):
    labels = {"a b": 'é"\nUSER 5', "$HOME": ""}
    first = sandbox.snapshot(labels=labels)
    with create_sandbox("docker", snapshot=first) as restored:
        assert restored.execute("id -u").output == "0\n"
        second = restored.snapshot()
    assert {each.id: each.labels for each in list_snapshots("docker")} == {
        first: labels,
        second: {},
    }
    for each in (second, first):
        delete_snapshot("docker", each)
    assert not list_snapshots("docker")


@pytest.mark.slow
def test_a_fork_of_an_attached_sandbox_has_its_limits_user_and_network(engine):
    options = {"memory": "64m", "processes": 99, "user": "agent", "network": "on"}
    with create_sandbox(engine.spec, **options) as parent:
        images = len(engine.api("GET", "/images/json?all=1")[1])
        with create_sandbox(parent.uri) as attached, attached.fork() as fork:
            host = engine.api("GET", f"/containers/{fork.id}/json")[1]["HostConfig"]
            assert (host["Memory"], host["PidsLimit"]) == (2**26, 99)
            assert fork.execute("id -un; ls /sys/class/net").output == "agent\neth0\nlo\n"
        assert len(engine.api("GET", "/images/json?all=1")[1]) == images
