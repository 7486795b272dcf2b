"""`open_stream` on `local` and `host`."""

import contextlib
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandplug import SandboxGoneError, UnsupportedError, create_sandbox, open_sandbox
from sandplug._config.spec import resolve
from tests.lifecycle.helpers import eventually, program
from tests.promises import release


def connect(uri):
    target = resolve(uri, {})
    return target.provider.attach(target.sandbox_id)


@pytest.fixture(scope="module", params=["local?engine=bwrap", "local?engine=unshare", "host"])
def sandbox(request):
    with create_sandbox(request.param) as sandbox:
        yield sandbox


def opened(uri, line, **options):
    return contextlib.closing(connect(uri).open_stream(["sh", "-c", line], **options))


def read_until(stream, ending=None):
    data = b""
    while not (ending and data.endswith(ending)) and (chunk := stream.read(60)):
        data += chunk
    return data


def test_bytes_pass_unchanged_and_standard_error_stays_out(sandbox):
    data = random.Random(1).randbytes(2**20)
    line = f"echo noise >&2; head -c {len(data)}"
    with opened(sandbox.uri, line) as stream, ThreadPoolExecutor(1) as thread:
        with pytest.raises(TimeoutError):
            stream.read(0)
        thread.submit(stream.write, data)
        assert read_until(stream) == data
        with pytest.raises(BrokenPipeError):
            stream.write(data)


def test_another_command_cannot_open_its_ends(sandbox):
    with opened(sandbox.uri, "echo $$; exec cat") as stream:
        pid = int(read_until(stream, b"\n"))
        assert "No such device" in sandbox.execute(f": </proc/{pid}/fd/1").output


def test_it_ends_with_its_process_and_what_that_detached_lives_on(sandbox):
    with opened(sandbox.uri, "setsid sleep 600 & echo $!") as stream:
        pid = int(read_until(stream))
    assert sandbox.execute(f"kill {pid}").exit_code == 0


def test_closing_wakes_both_directions(sandbox):
    with opened(sandbox.uri, "sleep 600") as stream, ThreadPoolExecutor(2) as threads:
        reading, writing = (
            threads.submit(stream.read, None),
            threads.submit(stream.write, bytes(2**20)),
        )
        with pytest.raises(TimeoutError):
            writing.result(0.1)
        stream.close()
        assert reading.result(60) == b""
        assert isinstance(writing.exception(60), BrokenPipeError)


def test_a_writer_ends_once_nobody_reads(sandbox):
    with opened(sandbox.uri, f"yes; touch {sandbox.workdir}/broke") as stream:
        assert stream.read(60)
    eventually(lambda: sandbox.glob("broke"))


def test_input_ends_when_the_client_dies_although_its_child_lives(sandbox):
    source = """
        from sandplug._config.spec import resolve
        target = resolve(sys.argv[1], {})
        stream = target.provider.attach(target.sandbox_id).open_stream(["sh", "-c", sys.argv[2]])
        if not os.fork():
            print("forked")
        sys.stdin.read()
    """
    with program(source, sandbox.uri, f"cat; touch {sandbox.workdir}/ended") as client:
        assert client.stdout.readline() == "forked\n"
        assert not sandbox.glob("ended")
        client.kill()
        eventually(lambda: sandbox.glob("ended"))


def test_a_terminal_has_a_size_and_takes_ctrl_c(sandbox):
    line = (
        "trap 'echo caught; exit' INT; stty -echo; stty size >&2; read _; stty size </dev/tty; cat"
    )
    with opened(sandbox.uri, line, pty=(30, 100)) as stream:
        assert read_until(stream, b"\n") == b"30 100\r\n"
        stream.resize(5, 7)
        stream.write(b"\nup\n")
        assert read_until(stream, b"5 7\r\nup\r\n").endswith(b"5 7\r\nup\r\n")
        stream.write(b"\x03")
        assert read_until(stream).endswith(b"caught\r\n")


def test_no_descriptor_is_left_on_either_side():
    with create_sandbox("host") as sandbox:

        def counts():
            theirs = int(sandbox.execute("ls /proc/$PPID/fd | wc -l").output)
            return len(os.listdir("/proc/self/fd")), theirs

        before = counts()  # It may count one that was about to close.
        for pty in [None, (24, 80)] * 3:
            with opened(sandbox.uri, "cat", pty=pty):
                pass
        eventually(lambda: all(now <= then for now, then in zip(counts(), before, strict=True)))


def test_a_sandbox_that_is_gone_ends_its_streams():
    with create_sandbox("local") as sandbox:
        connection = connect(sandbox.uri)
        stream = connection.open_stream(["cat"])
    with contextlib.closing(stream):
        assert stream.read(60) == b""
    with pytest.raises(SandboxGoneError):
        connection.open_stream(["cat"])


def test_a_keeper_of_the_release_gives_streams_but_no_terminal(tmp_path):
    source = "import sandplug; print(sandplug.open_sandbox('local?ttl=120', keep=True).uri)"
    env = {**os.environ, "PYTHONPATH": f"{release.check_out(tmp_path)}/packages/sandplug/src"}
    uri = subprocess.check_output([sys.executable, "-c", source], env=env, text=True).strip()
    try:
        with opened(uri, "cat") as stream:
            stream.write(b"hello\n")
            assert read_until(stream, b"\n") == b"hello\n"
        with pytest.raises(UnsupportedError, match="terminals"):
            connect(uri).open_stream(["cat"], pty=(24, 80))
    finally:
        open_sandbox(uri).destroy()
