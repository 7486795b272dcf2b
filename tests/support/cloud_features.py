"""Streams, Dockerfiles, volumes and endings, for the emulators that have them all.

The subclass needs the fixtures `emulator`, `shared` and `nothing_left`.
"""

import contextlib
import os
import random
import subprocess
import sys
import uuid

import pytest

from sandplug import (
    ConfigError,
    QuotaExceededError,
    SandboxGoneError,
    create_sandbox,
    open_sandbox,
)
from sandplug._config.plugins import load_provider
from sandplug.provider import StreamLease
from sandplug.testing.emulation import Fault
from tests.support.cloud_faults import wait_until

DYING_CLIENT = """
import os, sys
from sandplug.provider import StreamLease
from tests.support.cloud_features import connected, read_until
StreamLease.seconds = 1
with connected(*sys.argv[1:3]) as connection:
    stream = connection.open_stream(["sh", "-c", "sh -c 'echo $$; exec cat'; exit"])
    print(int(read_until(stream, b"\\n")), flush=True)
    os._exit(0)
"""


@contextlib.contextmanager
def connected(name, sandbox_id):
    kind = load_provider(name)
    with (
        contextlib.closing(kind(kind.options_model())) as provider,
        contextlib.closing(provider.attach(sandbox_id)) as connection,
    ):
        yield connection


def read_until(stream, ending):
    data = b""
    while ending not in data:
        chunk = stream.read(60)
        assert chunk, f"the stream ended after {data[-200:]!r}"
        data += chunk
    return data


def has_ended(sandbox, pid):
    return sandbox.execute(f"kill -0 {pid}").exit_code != 0


@pytest.mark.usefixtures("nothing_left")
class CloudFeatures:
    """`input_route` is the request that writes to a process."""

    spec: str
    input_route: str

    @pytest.fixture
    def connection(self, shared):
        with connected(self.spec, shared.id) as connection:
            yield connection

    def test_a_stream_carries_exact_bytes_and_closing_ends_its_input(self, shared, connection):
        data = random.Random(0).randbytes(600_000) + b"<end>"
        program = "echo $$; echo left out >&2; exec cat"
        with contextlib.closing(connection.open_stream(["sh", "-c", program])) as stream:
            pid = int(read_until(stream, b"\n"))
            with pytest.raises(TimeoutError):
                stream.read(0.01)
            stream.write(data)
            assert read_until(stream, b"<end>") == data
        assert stream.read(None) == b""
        wait_until(lambda: has_ended(shared, pid))

    def test_a_stream_ends_with_its_process(self, connection):
        with contextlib.closing(connection.open_stream(["printf", "%s", "a 'b' $c"])) as stream:
            assert b"".join(iter(lambda: stream.read(60), b"")) == b"a 'b' $c"

    def test_input_whose_reply_is_lost_arrives_once(self, emulator, shared, connection):
        log = f"/tmp/{uuid.uuid4().hex}"
        program = f"cat >{log}.part; mv {log}.part {log}"
        with contextlib.closing(connection.open_stream(["sh", "-c", program])) as stream:
            fault = emulator.faults.add(Fault(self.input_route, status=503, after=True))
            with contextlib.suppress(Exception):
                stream.write(b"once")
        wait_until(lambda: shared.execute(f"test -e {log}").exit_code == 0)
        assert (fault.times, shared.read_bytes(log)) == (0, b"once")

    def test_a_stream_reports_a_sandbox_that_has_gone(self, emulator):
        with create_sandbox(self.spec) as sandbox, connected(self.spec, sandbox.id) as connection:
            stream = connection.open_stream(["sh", "-c", "echo; exec cat"])
            read_until(stream, b"\n")
            emulator.machines.get(sandbox.id).end()
            with contextlib.closing(stream), pytest.raises((SandboxGoneError, OSError)):
                stream.read(60)

    @pytest.mark.slow
    def test_a_streams_process_ends_when_its_client_dies(self, shared, request):
        command = [sys.executable, "-c", DYING_CLIENT, self.spec, shared.id]
        pid = int(subprocess.check_output(command, cwd=request.config.rootpath))
        wait_until(lambda: has_ended(shared, pid))

    @pytest.mark.slow
    def test_a_living_client_keeps_its_stream(self, connection, monkeypatch):
        monkeypatch.setattr(StreamLease, "seconds", 3)
        with contextlib.closing(connection.open_stream(["sh", "-c", "sleep 8; echo on"])) as stream:
            assert stream.read(60) == b"on\n"

    def test_a_dockerfile_is_built_once_for_each_content(self, emulator, tmp_path):
        def built():
            with create_sandbox(self.spec, dockerfile=tmp_path / "Dockerfile") as sandbox:
                return sandbox.execute("cd /workspace/app; ls; cat copy").output

        lines = ["FROM python:3.12", "COPY . /workspace/app/", "WORKDIR /workspace/app"]
        text = "\ufeff" + "\r\n".join([*lines, "RUN cp note copy", ""])
        (tmp_path / "Dockerfile").write_bytes(text.encode())
        (tmp_path / ".dockerignore").write_bytes(b"\xef\xbb\xbfprivate\r\nDockerfile\r\n")
        (tmp_path / "private").write_text("left out")
        (tmp_path / "note").write_text(first := uuid.uuid4().hex)
        before, listing = emulator.builds, built()
        assert listing.endswith(f"copy\nnote\n{first}")
        os.utime(tmp_path / "note", (10**9, 10**9))
        assert (built(), emulator.builds - before) == (listing, 1)
        (tmp_path / "note").write_text("second")
        assert built().endswith("second")

    @pytest.mark.slow
    def test_a_failed_build_says_why(self, tmp_path):
        (tmp_path / "Dockerfile").write_text("FROM python:3.12\nRUN echo $((6 * 7)) cats; exit 3\n")
        with pytest.raises(ConfigError, match="42 cats"):
            open_sandbox(self.spec, dockerfile=tmp_path / "Dockerfile")

    def test_a_volume_outlives_its_sandbox(self):
        name = uuid.uuid4().hex
        with create_sandbox(self.spec, volumes={"/data": name}) as sandbox:
            sandbox.write("/data/note", "kept")
        with create_sandbox(f"{self.spec}?volumes./mnt/old={name}") as sandbox:
            assert sandbox.read_bytes("/mnt/old/note") == b"kept"

    def test_a_full_quota_is_named_and_not_retryable(self, emulator, monkeypatch):
        monkeypatch.setattr(emulator, "quota", 1)
        with pytest.raises(QuotaExceededError, match="concurrent") as caught:
            open_sandbox(self.spec)
        assert not caught.value.retryable

    def test_a_sandbox_records_what_a_fork_needs(self, monkeypatch):
        monkeypatch.setenv("API_TOKEN", "hush")
        hosts = tuple(f"host-{number}.example.com" for number in range(12))
        given = {"cpu": 1, "memory": 2**30, "network": hosts, "volumes": {"/data": "work"}}
        given["hidden_env"] = {"API_TOKEN": hosts[:1]}
        with create_sandbox(self.spec, image="python:3.12", **given) as sandbox:
            with connected(self.spec, sandbox.id) as connection:
                recorded = connection.recorded_options()
            options = load_provider(self.spec).options_model(**recorded)
            assert {name: getattr(options, name) for name in given} == given
            assert "hush" not in repr(recorded)

    def test_hidden_variables_are_checked_before_anything_is_made(self, emulator, monkeypatch):
        monkeypatch.setenv("SET", "hush")
        for query, words in [
            ("hidden_env.NOT_SET=a.example.com", "NOT_SET"),
            ("hidden_env.SET=a.example.com:8443", "port"),
            ("hidden_env.SET=a.example.com&network=off", "network=off"),
        ]:
            with pytest.raises(ConfigError, match=words):
                open_sandbox(f"{self.spec}?{query}")
        assert not emulator.faults.requests


class Terminals:
    def test_a_terminal_is_resized_and_hung_up(self, shared, connection):
        program = "setsid sleep 600 & echo $$ $! $(stty size).; read -r _; stty size; sleep 600"
        stream = connection.open_stream(["sh", "-c", program], pty=(30, 100))
        with contextlib.closing(stream):
            shell, detached, *size = read_until(stream, b".\r\n").split()
            assert size == [b"30", b"100."]
            stream.resize(40, 120)
            stream.write(b"\n")
            read_until(stream, b"40 120")
        wait_until(lambda: has_ended(shared, int(shell)))
        assert shared.execute(f"kill {int(detached)}").exit_code == 0
