"""Finding and reaching the engine. The machine's own sockets are never looked at."""

import hashlib
import io
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys

import pytest

from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
    UnsupportedError,
    create_sandbox,
    list_sandboxes,
)
from sandplug_docker import DockerProvider, _address, _dialing
from sandplug_docker._options import DockerOptions
from tests.docker.doubles import Proxy, fetch, serving
from tests.support.backends import tool


@pytest.fixture(autouse=True)
def home(engine, tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith("DOCKER_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_RUNTIME_DIR", "TMPDIR"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setattr(_address, "_SYSTEM_SOCKETS", ())
    (home / ".docker").mkdir()
    return home


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """One self-signed certificate is the authority, the server's and the client's."""
    folder = tmp_path_factory.mktemp("certificates")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=tests"
    files = "-keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([tool("openssl"), *request.split(), *files.split()], cwd=folder, check=True)
    shutil.copy(folder / "cert.pem", folder / "ca.pem")
    return folder


@pytest.fixture(scope="module")
def secured(engine, certificates):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.pem")
    tls.load_cert_chain(certificates / "cert.pem", certificates / "key.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    with serving(Proxy(engine, tls)) as proxy:
        yield proxy


def add_context(home, name, host, certificates=None):
    store, key = home / ".docker/contexts", hashlib.sha256(name.encode()).hexdigest()
    (store / "meta" / key).mkdir(parents=True)
    described = {"Name": name, "Endpoints": {"docker": {"Host": host, "SkipTLSVerify": False}}}
    (store / "meta" / key / "meta.json").write_text(json.dumps(described))
    if certificates:
        shutil.copytree(certificates, store / "tls" / key / "docker")


def found(**options):
    return _address.find_engine(DockerOptions(**options))


def findings(**options):
    return list(DockerProvider(DockerOptions(**options)).diagnose())


@pytest.mark.parametrize("place", [".docker/run/docker.sock", "podman/podman.sock"])
def test_a_usual_socket_is_found(engine, home, place):
    (home / place).parent.mkdir()
    (home / place).symlink_to(engine.socket)
    ((works, text),) = findings()
    assert works
    assert place in text


def test_without_an_engine_the_remedy_is_named(home):
    with pytest.raises(UnsupportedError, match="Start Docker.*DOCKER_HOST"):
        list_sandboxes("docker")
    assert [works for works, _ in findings()] == [False]
    with pytest.raises(ProviderError, match="gone.sock is not running"):
        list_sandboxes(f"docker?host=unix://{home}/gone.sock")


def test_settings_rank_as_they_do_for_the_docker_command(home, monkeypatch):
    for name in ("current", "variable", "option"):
        add_context(home, name, f"unix:///{name}")
    (home / ".docker/config.json").write_text('{"currentContext": "current"}')
    assert found().target == "/current"
    monkeypatch.setenv("DOCKER_CONTEXT", "variable")
    assert found().target == "/variable"
    monkeypatch.setenv("DOCKER_HOST", "unix:///host")
    assert found().target == "/host"
    assert found(context="option").target == "/option"
    assert found(context="default").target == "/host"
    assert found(host="/given").target == "/given"


def test_the_uri_of_the_default_context_attaches(engine, home, monkeypatch):
    (home / ".docker/run").mkdir()
    (home / ".docker/run/docker.sock").symlink_to(engine.socket)
    monkeypatch.setenv("DOCKER_CONTEXT", "another")
    with create_sandbox("docker?context=default") as sb, create_sandbox(sb.uri) as again:
        assert again.id == sb.id


def test_certificates_are_not_dropped_in_favour_of_the_current_context(home, monkeypatch):
    add_context(home, "remote", "tcp://localhost")
    monkeypatch.setenv("DOCKER_CONTEXT", "remote")
    with pytest.raises(ConfigError, match="cert_path"):
        found(cert_path=home)


@pytest.mark.parametrize(
    ("host", "meaning"),
    [
        ("tcp://localhost", ("tcp", "localhost", 2375, False)),
        ("https://localhost", ("tcp", "localhost", 2376, True)),
        (" TCP://[::1]:99/ ", ("tcp", "::1", 99, False)),
        ("127.0.0.1:99", ("tcp", "127.0.0.1", 99, False)),
    ],
)
def test_forms_of_an_address(host, meaning):
    address = found(host=host)
    assert (address.scheme, address.target, address.port, bool(address.tls)) == meaning


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"host": "ssh://me:hunter2@localhost"}, ConfigError, "by key"),
        ({"host": "ssh://-oProxyCommand=x"}, ConfigError, "over SSH"),
        ({"host": "tcp://me:hunter2@localhost"}, ConfigError, "must be unix"),
        ({"host": "tcp://localhost:port"}, ConfigError, "must be unix"),
        ({"host": "fd://"}, ConfigError, "must be unix"),
        ({"host": "tcp://localhost", "cert_path": "/nosuch"}, ConfigError, "does not exist"),
        ({"host": "unix:///a", "cert_path": "/"}, ConfigError, "for a tcp"),
        ({"context": "nosuch"}, ConfigError, "docker context ls"),
    ],
)
def test_a_bad_address_is_explained(options, error, cause):
    with pytest.raises(error, match=cause) as refusal:
        found(**options)
    assert "hunter2" not in str(refusal.value)


def test_a_broken_config_file_is_named(home):
    (home / ".docker/config.json").write_text("{")
    with pytest.raises(ConfigError, match="config.json is not a JSON object"):
        found()


def test_everything_works_over_tls_and_the_uri_leads_back(secured, certificates, monkeypatch):
    data = os.urandom(2**20)
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", secured.host)
        patch.setenv("DOCKER_TLS_VERIFY", "1")
        patch.setenv("DOCKER_CERT_PATH", str(certificates))
        with create_sandbox("docker") as first:
            first.write("index.html", data)
            patch.undo()
            with create_sandbox(first.uri) as second:
                second.execute("httpd -p 8000")
                assert fetch(second.endpoint(8000).url) == data


def test_a_listed_uri_names_the_engine_as_the_sandboxs_own_does(engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{engine.socket}")
    with create_sandbox("docker") as sb:
        assert [info.uri for info in list_sandboxes("docker")] == [sb.uri]


def test_a_context_brings_its_certificates(home, secured, certificates):
    add_context(home, "remote", secured.host, certificates)
    assert list_sandboxes("docker?context=remote") == []


def test_a_server_that_no_authority_vouches_for_is_refused(home, secured):
    with pytest.raises(AuthError, match="TLS check"):
        list_sandboxes(f"docker?host={secured.host}&cert_path={home}")


def test_windows_gets_the_named_pipe(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert found().target == r"\\.\pipe\docker_engine"


def test_everything_but_relaying_works_through_a_file_as_a_named_pipe_is(engine, monkeypatch):
    def open_pipe(path, mode):
        assert path == r"\\.\pipe\tests"
        with socket.socket(socket.AF_UNIX) as stream:
            stream.connect(engine.socket)
            return io.FileIO(stream.detach(), mode)

    monkeypatch.setattr(_dialing, "FileIO", open_pipe)
    data = os.urandom(2**20)
    with create_sandbox("docker", host="npipe:////./pipe/tests") as sb:
        assert sb.run("cat", stdin=data).stdout == data
        with pytest.raises(UnsupportedError, match="network=on and ports=80"):
            sb.endpoint(80)
