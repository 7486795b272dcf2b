"""Pulls from a real registry, and through a front that adds tokens, redirects and faults."""

import base64
import contextlib
import http.client
import json
import os
import pty
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

from sandplug import AuthError, ConfigError, ProviderError, create_sandbox, delete_snapshot
from sandplug._cli.images import images as command
from sandplug._local.images import cache as operations
from sandplug._local.images import names, pulling
from sandplug._provider import waiting
from tests.lifecycle.helpers import eventually, program
from tests.local import images
from tests.local.images import layer, member
from tests.support.podman import podman_engine

LOGIN = base64.b64encode(b"me:pass:word").decode()
SURVEY = "cat /old/* /emptied/* /lib/real; echo; echo $STAGE; pwd"
APP = "old/keptold/keptfreshusr/lib/real\na b\n/srv\n"


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("registry")


@pytest.fixture(scope="module")
def registry(storage, image):
    with images.registry(storage) as address:
        images.copy_image(image, f"docker://{address}/team/app:latest")
        yield address


@pytest.fixture(autouse=True)
def logins(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(waiting, "PAUSES", (0, 0, 0, 0))
    # As an editor on Windows saves it.
    return lambda **config: (tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")


class Front(BaseHTTPRequestHandler):
    def do_GET(self):
        front, authorization = self.server, self.headers["Authorization"]
        front.seen.append((self.path, authorization))
        if self.path.startswith("/token"):
            allowed = authorization == f"Basic {LOGIN}" and "team%2Fapp%3Apull" in self.path
            return self.reply(200 if allowed else 401, b'{"token": "t0k"}')
        if front.realm and authorization != "Bearer t0k":
            return self.reply(
                401, **{"WWW-Authenticate": f'Bearer realm="{front.realm}",service="s"'}
            )
        if front.blobs and "/blobs/" in self.path:
            return self.reply(307, Location=f"http://{front.blobs}{self.path}")
        with contextlib.closing(http.client.HTTPConnection(front.registry)) as upstream:
            upstream.request("GET", self.path, headers={"Accept": self.headers["Accept"]})
            response = upstream.getresponse()
            return front.alter(self, response.status, response.read())

    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def handle(self):
        if self.request.recv(1, 2) == b"\x16":  # TLS is answered as a plain server answers it.
            self.request.recv(2**16)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def log_message(self, *_):
        pass


@pytest.fixture
def front(registry):
    with contextlib.ExitStack() as stack:

        def start(alter=Front.reply):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Front))
            vars(server).update(registry=registry, alter=alter, realm=None, blobs=None, seen=[])
            server.address = f"127.0.0.1:{server.server_port}"
            server.image = f"{server.address}/team/app"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


def survey(image, line=SURVEY):
    with create_sandbox("local", image=image) as sandbox:
        return sandbox.execute(line).output


def layers(cache):
    return os.listdir(cache.root / "layers")


def is_base_layer(body):
    return len(body) > 100_000


@pytest.mark.parametrize(
    ("typed", "full"),
    [
        ("python", "docker.io/library/python:latest"),
        ("index.docker.io/python:3.12-slim", "docker.io/library/python:3.12-slim"),
        ("team/app:V1", "docker.io/team/app:V1"),
        ("GHCR.io/a/b/c", "ghcr.io/a/b/c:latest"),
        ("localhost:5000/app", "localhost:5000/app:latest"),
        (f"app:1@sha256:{'a' * 64}", f"docker.io/library/app@sha256:{'a' * 64}"),
    ],
)
def test_names_are_read_as_docker_reads_them(typed, full):
    assert names.normalise(typed) == full


@pytest.mark.parametrize("name", ["Python", "a/../b", "a:", "a@sha256:00", "a?b", "https://a.b/c"])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(ConfigError, match="not an image's name"):
        survey(name)


def test_a_pulled_image_runs_and_then_needs_no_registry(cache, front):
    server = front()
    assert survey(server.image) == APP
    server.seen.clear()
    assert (survey(server.image), server.seen) == (APP, [])
    pinned = operations.pull(server.image)
    assert survey(pinned) == APP
    assert sum("/blobs/" in path for path, _ in server.seen) == 2  # The configuration, twice.


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("docker://{registry}/zstd", ["--dest-compress-format=zstd", "--dest-compress"]),
        ("docker://{registry}/docker", ["--format=v2s2"]),
        ("docker-archive:{folder}/saved.tar:app:1", []),
        ("oci-archive:{folder}/oci.tar", []),
    ],
)
def test_every_format_gives_the_same_files(cache, image, tmp_path, target, flags):
    with images.registry(tmp_path) as registry:  # Its own, or the gzip layers would be reused.
        target = target.format(registry=registry, folder=tmp_path)
        images.copy_image(image, target, *flags)
        assert survey(target) == APP


def test_an_index_gives_this_machines_image(layout, registry):
    def saying(word, **fields):
        return layout.extend(layer(member("said", word)), **fields)

    others = {"unknown/unknown": saying(b"?"), "linux/s390x": saying(b"no", architecture="s390x")}
    index = layout.index(others | {f"linux/{images.ARCHITECTURE}": saying(b"yes")})
    images.copy_image(layout.tag(index), f"docker://{registry}/many", "--all")
    assert survey(f"{registry}/many", "cat /said") == "yes"
    for foreign in (layout.index(others), others["linux/s390x"]):
        with pytest.raises(ConfigError, match="it is for linux/s390x, not"):
            survey(layout.tag(foreign))


def test_a_password_comes_from_dockers_config_or_its_helper(
    registry, storage, logins, tmp_path, monkeypatch
):
    (tmp_path / "users").write_text(images.call("htpasswd", "-Bbn", "me", "pass:word"))
    helper = tmp_path / "docker-credential-safe"
    helper.write_text('#!/bin/sh\necho \'{"Username": "me", "Secret": "pass:word"}\'\n')
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    settings = f"auth: {{htpasswd: {{realm: r, path: {tmp_path}/users}}}}"
    with images.registry(storage, settings) as private:
        with pytest.raises(AuthError, match="docker login"):
            operations.pull(f"{private}/team/app")
        logins(auths={f"http://{private}/": {"auth": LOGIN}}, credsStore="missing")
        assert "@sha256:" in operations.pull(f"{private}/team/app")
        logins(credHelpers={private: "safe"})
        assert "@sha256:" in operations.pull(f"{private}/team/app")


def test_a_token_does_not_follow_a_redirect(cache, front, logins):
    server, blobs = front(), front()
    server.realm, server.blobs = f"http://{server.address}/token", blobs.address
    with pytest.raises(AuthError):
        survey(server.image)
    logins(auths={server.address: {"auth": LOGIN}})
    assert survey(server.image) == APP
    assert [authorization for _, authorization in blobs.seen] == [None] * 4


def test_a_registry_that_fails_for_a_while_is_asked_again(cache, front):
    def alter(handler, status, body):
        tries = [path for path, _ in server.seen].count(handler.path)
        if tries == 1:
            return handler.reply(503)
        return handler.reply(status, body[: len(body) // 2] if tries == 2 else body, len(body))

    server = front(alter)
    assert survey(server.image) == APP


@pytest.mark.parametrize(
    ("chosen", "change", "message"),
    [
        (is_base_layer, lambda body: body[:-1] + b"x", "layer .* does not match its digest"),
        (is_base_layer, lambda body: body * 2, "does not match its digest"),
        (lambda body: b"rootfs" in body, lambda body: body + b" ", "does not match its digest"),
        (lambda body: b"layers" in body, lambda body: b"<html>", "malformed"),
        (lambda body: b"layers" in body, lambda body: bytes(9 * 2**20), "over 8 MiB"),
    ],
)
def test_what_was_changed_on_the_way_is_refused(cache, front, chosen, change, message):
    server = front(
        lambda to, status, body: to.reply(status, change(body) if chosen(body) else body)
    )
    with pytest.raises(ProviderError, match=message) as caught:
        operations.pull(server.image)
    assert not caught.value.retryable
    assert not operations.listed() and not list(cache.root.glob("layers/*/fs/bin"))


def test_a_missing_image_is_named(registry, layout):
    with pytest.raises(ConfigError, match="team/app:typo.*Check the name and the tag"):
        survey(f"{registry}/team/app:typo")
    with pytest.raises(ConfigError, match="no image 'typo'.*base"):
        survey(f"oci:{layout.folder}:typo")
    with pytest.raises(ConfigError, match="No such file"):
        survey("docker-archive:/no/such.tar")


def test_concurrent_pulls_fetch_each_layer_once(cache, front):
    server = front()
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(survey, [server.image] * 3)) == {APP}
    fetched = [path for path, _ in server.seen if "/blobs/" in path]
    assert sorted(map(fetched.count, set(fetched)))[:3] == [1, 1, 1]


def test_a_pull_that_is_killed_leaves_no_half_layer(cache, front):
    stalled, released = threading.Event(), threading.Event()

    def alter(handler, status, body):
        if is_base_layer(body) and not stalled.is_set():
            handler.reply(status, body[: len(body) // 2], len(body))
            stalled.set()
            released.wait(60)
        else:
            handler.reply(status, body)

    server = front(alter)
    with program("open_sandbox('local', image=sys.argv[1])", server.image):
        assert stalled.wait(60)
    released.set()
    assert not list(cache.root.glob("layers/*/fs/bin"))
    assert survey(server.image) == APP
    operations.prune([], everything=False)
    assert os.listdir(cache.root / "scratch") == []


def test_a_terminal_sees_progress(cache, image, monkeypatch):
    screen, terminal = pty.openpty()
    with open(terminal, "w") as file, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", file)
        operations.pull(image)
        seen = bytearray()
        eventually(lambda: seen.extend(shown.read(2**16)) or b"100%" in seen)
    assert b"Pulling oci:" in seen


def test_a_layer_cannot_write_outside_its_folder(layout, public_folder):
    outside = public_folder / "outside"
    outside.mkdir()
    outside.chmod(0o777)
    (outside / "file").write_text("host")
    (outside / "file").chmod(0o666)
    archive = layer(
        member(f"{'../' * 20}{outside}/climbed", b"x"),
        member("link", type=tarfile.SYMTYPE, linkname=str(outside)),
        member("link/through", b"x"),
        member("link/.wh.file"),
        member("disk", type=tarfile.BLKTYPE, devmajor=8),
        member("old", type=tarfile.DIRTYPE, pax_headers={"SCHILY.xattr.user.overlay.opaque": "y"}),
    )
    line = f"ls {outside} /old; ls /disk"
    listing = survey(layout.tag(layout.extend(archive)), line).split()
    assert {"climbed", "through", "kept", "such"} <= set(listing)
    linked = layer(member("hard", type=tarfile.LNKTYPE, linkname=f"{'../' * 20}{outside}/file"))
    with pytest.raises(ProviderError, match="unusable.*No such file"):
        survey(layout.tag(layout.extend(linked)))
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "host"}


def test_an_images_links_put_no_mount_point_on_the_host(layout, own_folder):
    own_folder.chmod(0o777)
    links = [
        member(
            name, type=tarfile.SYMTYPE, linkname=f"/proc/self/fd/{number}/..{own_folder}/{number}"
        )
        for number, name in ((5, "etc/hosts"), (6, "data"))
    ]
    name = layout.tag(layout.extend(layer(*links)))
    with create_sandbox("local", image=name, mounts="/usr/share:/data") as sandbox:
        assert sandbox.execute("true").exit_code == 0
    assert os.listdir(own_folder) == []


def test_a_layer_must_be_what_the_configuration_says(cache, layout):
    forged = layout.extend(layer(member("forged")), diff_ids=[f"sha256:{'0' * 64}"])
    with pytest.raises(ProviderError, match="does not match the digest"):
        survey(layout.tag(forged))
    assert f"sha256-{'0' * 64}" not in layers(cache)


@pytest.mark.parametrize("members", [[member("big", bytes(2**23))], [member("small")] * 1100])
def test_a_layer_past_the_limit_is_refused(layout, monkeypatch, members):
    monkeypatch.setattr(pulling, "MOST_LAYER_BYTES", 2**22)
    with pytest.raises(ProviderError, match="unpacks to more than"):
        survey(layout.tag(layout.extend(layer(*members))))


def test_layers_may_be_empty_repeated_or_many(layout):
    same = layer(member("said", b"same"))
    archives = [same, b"", layer(), layer(member("said", b"other")), same]
    assert survey(layout.tag(layout.extend(*archives)), "cat /said") == "same"
    with pytest.raises(ConfigError, match="more than 499 layers"):
        survey(layout.tag(layout.extend(*(b"%d" % number for number in range(500)))))


def test_pruning_spares_what_a_sandbox_or_a_snapshot_needs(cache, image):
    def run(*words):
        result = CliRunner().invoke(command, words, catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    run("pull", image)
    assert [each["name"] for each in json.loads(run("--json"))] == [image]
    assert run("prune") == "Freed 0.0 MB.\n"
    with create_sandbox("local", image=image) as sandbox:
        run("prune", image)
        assert image not in run("ls")
        assert sandbox.execute(SURVEY).output == APP
        snapshot = sandbox.snapshot()
    run("prune", "--all")
    assert len(layers(cache)) == 3
    delete_snapshot("local", snapshot)
    assert run("prune") != "Freed 0.0 MB.\n"
    assert layers(cache) == []


@pytest.mark.long
def test_the_files_are_those_that_podman_unpacks(layout, tmp_path):
    archive = layer(
        member("bin/odd name\n", b"x", mode=0o4750, uid=7, gid=8, mtime=1234567890),
        member("pipe", type=tarfile.FIFOTYPE),
        member("lib", type=tarfile.DIRTYPE, mode=0o2775, gid=50),
        member("old/.wh.kept"),
        member("emptied/new", b"new"),
        member("emptied/.wh..wh..opq"),
        member("usr", b"now a file"),
        member("same", type=tarfile.LNKTYPE, linkname="usr"),
    )
    name = layout.tag(layout.extend(archive))
    line = (
        "cd /; find bin pipe lib old emptied usr same tmp root -maxdepth 1 ! -path 'tmp/*' | sort |"
        " xargs stat -c '%N %F %a %u %g' 2>&1; stat -c '%a %u %g %Y %s' bin/odd*; md5sum usr old/*"
    )
    images.copy_image(name, f"docker-archive:{tmp_path}/saved.tar:localhost/peer:1")
    with podman_engine() as engine:
        assert (
            engine.api("POST", "/images/load", Path(tmp_path, "saved.tar").read_bytes())[0] == 200
        )
        with create_sandbox("docker://?image=localhost/peer:1") as theirs:
            expected = theirs.execute(line).output
    assert "4750 7 8 1234567890" in expected
    assert survey(name, line) == expected
