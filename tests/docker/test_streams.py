"""Streams and terminals, on the provider's own connection."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandplug import UnsupportedError
from sandplug.provider import Request
from sandplug_docker._options import DockerOptions
from sandplug_docker._provider import DockerProvider
from tests.support.cloud_faults import wait_until


@pytest.fixture(scope="module")
def connection(sandbox):
    return DockerProvider(DockerOptions()).attach(sandbox.id)


def read_until(stream, end):
    seen = b""
    while not seen.endswith(end):
        data = stream.read(60)
        assert data, seen
        seen += data
    return seen


def test_bytes_pass_unchanged_while_one_thread_reads_and_another_writes(connection):
    data = os.urandom(3 * 2**20) + b"the end"
    stream = connection.open_stream(["sh", "-c", "echo noise >&2; cat"])
    with contextlib.closing(stream), ThreadPoolExecutor(1) as pool:
        with pytest.raises(TimeoutError):
            stream.read(0.05)
        pool.submit(stream.write, data)
        assert read_until(stream, b"the end") == data
        for lone_key in (b"\x10", b"\x11"):
            stream.write(lone_key)
            assert stream.read(10) == lone_key
        waiting = pool.submit(stream.read, None)
        stream.close()
        assert waiting.result(30) == b""


@pytest.mark.parametrize("pty", [None, (24, 80)])
def test_closing_ends_the_program(sandbox, connection, pty):
    stream = connection.open_stream(["sh", "-c", "echo $$.; exec cat"], pty=pty)
    pid = int(stream.read(60).partition(b".")[0])
    stream.close()
    wait_until(lambda: sandbox.execute(f"test -e /proc/{pid}").exit_code == 1, seconds=60)


def test_a_terminal_has_its_size_from_the_start_and_can_be_resized(connection):
    stream = connection.open_stream(["sh", "-c", "stty size; read x; stty size"], pty=(31, 97))
    with contextlib.closing(stream):
        assert read_until(stream, b"\n") == b"31 97\r\n"
        stream.resize(40, 120)
        stream.write(b"\x10\n")
        assert read_until(stream, b"120\r\n") == b"^P\r\n40 120\r\n"
        assert stream.read(60) == b""


def test_a_request_runs_as_the_user_that_it_names(connection):
    request = Request(command="id -un; id -g", timeout=60, user="agent:77")
    assert connection.run(request).output == b"agent\n77\n"


@pytest.mark.parametrize("key", [b"\x10", b"\x1e"])
def test_input_that_is_one_detach_key_arrives(connection, key):
    assert connection.run(Request(command="cat", timeout=60, stdin=key)).output == key


@pytest.mark.parametrize(("user", "cause"), [("nosuch", "user nosuch"), ("agent:no", "group no")])
def test_an_unknown_user_is_refused(sandbox, user, cause):
    with pytest.raises(UnsupportedError, match=f"the sandbox has no {cause}"):
        sandbox.run(["true"], user=user)
