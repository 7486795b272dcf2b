"""Memory stays flat and the sandbox's disk stays bounded, however much data moves."""

import hashlib
import os
import tracemalloc

import pytest

from sandplug import OutputLimitError, Sandbox, create_sandbox
from tests.support.backends import Shell

pytestmark = pytest.mark.long
MB = 10**6


@pytest.fixture(params=["local", "shell"])
def sandbox(request, tmp_path):
    opened = create_sandbox("local") if request.param == "local" else Sandbox.wrap(Shell(tmp_path))
    with opened as sandbox:
        yield sandbox


def peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def digest(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def test_200_mb_of_output_fills_neither_memory_nor_disk(sandbox):
    line = 'echo start; head -c 200000000 /dev/zero; echo; du -sk "${TMPDIR:-/tmp}"'
    result, peak = peak_memory(lambda: sandbox.execute(line))
    assert result.truncated
    assert result.output.startswith("start\n")
    assert int(result.output.split()[-2]) < 10_000
    assert peak < 30 * MB


def test_a_background_process_that_never_stops_logging_cannot_fill_the_disk(sandbox):
    sandbox.execute("(head -c 100000000 /dev/zero; touch done) &")
    spawned = sandbox.spawn("head -c 100000000 /dev/zero")
    assert spawned.wait() == 0
    waiting = 'until [ -e done ]; do sleep 0.1; done; du -sk "${TMPDIR:-/tmp}"'
    assert int(sandbox.execute(waiting, timeout=120).output.split()[0]) < 15_000


@pytest.mark.parametrize(
    "sandbox", ["local", pytest.param("shell", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.parametrize("megabytes", [40, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("as_tree", [False, True])
@pytest.mark.timeout(900)
def test_transfers_stream_in_flat_memory(sandbox, tmp_path, megabytes, as_tree):
    source, name = tmp_path / "source", "" if as_tree else "blob"
    source.mkdir()
    with open(source / "blob", "wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(MB))
    _, up = peak_memory(lambda: sandbox.upload(source / name, "there"))
    _, down = peak_memory(lambda: sandbox.download("there", tmp_path / "back" / name))
    assert digest(tmp_path / "back/blob") == digest(source / "blob")
    assert max(up, down) < 30 * MB
    assert int(sandbox.execute('du -sk "${TMPDIR:-/tmp}"').output.split()[0]) < 1000


@pytest.mark.slow
def test_one_page_of_a_gigabyte_transfers_only_that_page(tmp_path):
    backend = Shell(tmp_path)
    sandbox = Sandbox.wrap(backend)
    sandbox.execute(f"yes {'x' * 99} | head -c 1000000000 >huge")
    backend.received = 0
    page = sandbox.read("huge", 9_000_000, 10)
    assert (page.text, page.total_lines) == (("x" * 99 + "\n") * 10, 10_000_000)
    assert backend.received < 4000


def test_past_a_limit_the_refusal_names_the_way_out(sandbox, tmp_path):
    sandbox.execute("truncate -s 2G huge")
    with pytest.raises(OutputLimitError, match="download"):
        sandbox.read_bytes("huge")
    with pytest.raises(OutputLimitError, match="sed"):
        sandbox.edit("huge", "a", "b")
    with pytest.raises(OutputLimitError, match="max_bytes"):
        sandbox.download("huge", tmp_path / "out/huge", max_bytes=2**30)
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.slow
def test_an_edit_with_very_many_matches_needs_memory_only_for_the_text(local):
    local.write("many", "x\n" * 200_000)
    count, peak = peak_memory(lambda: local.edit("many", "x", "y", replace_all=True))
    assert (count, local.read_bytes("many")) == (200_000, b"y\n" * 200_000)
    assert peak < 5 * MB
