"""What goes to the engine, and what happens when its answers are lost or differ."""

import io
import os
import struct
import tarfile
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandplug import (
    ConfigError,
    ProviderError,
    UnsupportedError,
    create_sandbox,
    list_sandboxes,
    open_sandbox,
)
from sandplug_docker._archives import put_file
from sandplug_docker._engine import Frames
from tests.docker.doubles import Proxy, serving

EXEC = ["POST /containers/*/exec", "POST /exec/*/start"]
PUT = "PUT /containers/*/archive"


@pytest.fixture
def proxy(engine):
    with serving(Proxy(engine)) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy, sandbox):
    with create_sandbox(f"docker://{sandbox.id}", host=proxy.host) as proxied:
        proxy.requests.clear()
        yield proxied


def test_commands_and_file_operations_share_one_exec(proxy, proxied):
    data = os.urandom(2**20)
    assert proxied.execute("echo hi").output == "hi\n"
    assert proxy.requests == EXEC
    proxied.write("file", data)
    assert proxied.read_bytes("file") == data
    assert proxy.requests == EXEC


def test_large_data_travels_as_archives(proxy, proxied):
    data = os.urandom(9 * 2**20)
    proxy.lose = PUT
    proxied.write("large", data)
    assert proxy.requests == [*EXEC, *[PUT] * 4]
    assert proxied.read_bytes("large") == data


@pytest.mark.parametrize(("size", "blocks"), [(0, 3), (1, 4), (512, 4), (513, 5)])
def test_an_archive_has_none_of_the_padding_that_breaks_podmans_pipe(size, blocks):
    engine = mock.Mock()
    put_file(engine, "container", "/folder/file", b"x" * size)
    sent = engine.call.call_args.args[2]
    assert len(sent) == blocks * 512
    with tarfile.open(fileobj=io.BytesIO(sent)) as archive:
        assert archive.extractfile("file").read() == b"x" * size


def test_a_file_is_fetched_as_an_archive(sandbox):
    connection = sandbox._state.connection
    connection.put_file("/tmp/it's é", b"\0\xff" * 1000)
    assert connection.get_file("/tmp/it's é", 2000) == b"\0\xff" * 1000
    assert len(connection.get_file("/tmp/it's é", 10)) < 20
    with pytest.raises(ProviderError, match="not a file"):
        connection.get_file("/etc", 10)


@pytest.mark.parametrize("lost", EXEC)
def test_a_command_with_much_input_and_output_runs_once_after_a_lost_reply(proxy, proxied, lost):
    data, log = os.urandom(3 * 2**20), os.urandom(4).hex()
    proxy.lose = lost
    assert proxied.run(f"echo ran >>{log}; cat", stdin=data, timeout=120).stdout == data
    assert proxy.lose is None
    assert proxied.read_bytes(log) == b"ran\n"


@pytest.mark.parametrize("lost", ["POST /containers/create", "POST /containers/*/start"])
def test_a_lost_reply_in_creation_leaves_exactly_one_container(engine, proxy, lost):
    before = engine.containers()
    proxy.lose = lost
    with create_sandbox(engine.spec, host=proxy.host) as sb:
        assert proxy.lose is None
        assert engine.containers() - before == {sb.id}
        proxy.lose = "DELETE /containers/*"
    assert engine.containers() == before


def test_a_limit_that_the_engine_drops_is_refused(engine, proxy):
    before = engine.containers()
    proxy.rewrite = {b'"Memory":67108864': b'"Memory":0       '}
    with pytest.raises(ConfigError, match="cannot limit memory"):
        open_sandbox(engine.spec, host=proxy.host, memory="64m")
    assert engine.containers() == before


def test_an_engine_for_windows_containers_is_refused(engine, proxy):
    proxy.rewrite = {b'"OSType":"linux"': b'"OSType":"win32"'}
    with pytest.raises(UnsupportedError, match="Linux containers"):
        open_sandbox(engine.spec, host=proxy.host)


def test_archives_and_commits_are_not_trusted_under_a_runtime_that_hides_files(engine, proxy):
    data = os.urandom(5 * 2**20)
    proxy.rewrite = {b'"DefaultRuntime":"runc"': b'"DefaultRuntime":"kata"'}
    with create_sandbox(engine.spec, host=proxy.host) as sb:
        proxy.requests.clear()
        sb.write("large", data)
        assert sb.read_bytes("large") == data
        assert PUT not in proxy.requests
        with pytest.raises(UnsupportedError):
            sb.snapshot()


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(max_size=20))), st.integers(1, 30))
def test_frames_may_be_cut_anywhere(written, size):
    stream = b"".join(struct.pack(">BxxxI", kind, len(data)) + data for kind, data in written)
    frames = Frames()
    output = b"".join(frames.feed(stream[at : at + size]) for at in range(0, len(stream), size))
    assert output == b"".join(data for kind, data in written if kind == 1)
    assert frames.complaint == b"".join(data for kind, data in written if kind == 2)[:1000]


@pytest.mark.parametrize(("theirs", "used"), [("1.41", "1.41"), ("1.40", "1.40"), ("1.99", "1.47")])
def test_the_newest_version_that_both_sides_know_is_used(proxy, theirs, used):
    proxy.rewrite = {b"Api-Version: 1.41": f"Api-Version: {theirs}".encode()}
    list_sandboxes("docker", host=proxy.host)
    assert proxy.requests == ["GET /_ping", "GET /containers/json"]
    assert proxy.versions == {used}
