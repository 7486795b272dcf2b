"""The official `agent-sandbox` client against the emulator."""

import base64
import functools
import os
from urllib.parse import parse_qsl, urlsplit

import agent_sandbox
import pytest
from agent_sandbox.core.api_error import ApiError

from sandplug import create_sandbox


@pytest.fixture(scope="module")
def sandbox(emulator):
    with create_sandbox("agentkit") as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def call(emulator, sandbox):
    client = agent_sandbox.Sandbox(base_url=emulator.url)
    query = dict(parse_qsl(urlsplit(emulator.endpoint(sandbox.id)).query))

    def call(name, *args, **fields):
        method = functools.reduce(getattr, name.split("."), client)
        reply = method(*args, **fields, request_options={"additional_query_parameters": query})
        return getattr(reply, "data", reply)

    return call


def test_a_command(call):
    done = call("bash.exec", command="echo out; echo $WORD >&2; exit 3", env={"WORD": "err"})
    assert (done.status, done.exit_code) == ("completed", 3)
    assert (done.stdout, done.stderr) == ("out\n", "err\n")


def test_long_output_loses_its_middle_unless_told_otherwise(call):
    assert len(call("bash.exec", command="seq 20000").stdout) < 50100
    assert len(call("bash.exec", command="seq 20000", max_output_length=0).stdout) == 108894


def test_a_session_is_polled_killed_and_closed(call):
    assert call("bash.create_session", session_id="mine").status == "ready"
    began = call("bash.exec", command="echo hi; sleep 600", session_id="mine", async_mode=True)
    assert began.status == "running"
    polled = call("bash.output", session_id="mine", command_id=began.command_id, wait=True)
    assert (polled.stdout, polled.offset) == ("hi\n", 3)
    call("bash.kill", session_id="mine", signal="SIGKILL")
    polled = call("bash.output", session_id="mine", offset=3, wait=True)
    assert polled.command.status == "killed"
    call("bash.close_session", "mine")
    with pytest.raises(ApiError):
        call("bash.output", session_id="mine")


def test_a_hard_timeout(call):
    done = call("bash.exec", command="sleep 600", hard_timeout=0.2)
    assert (done.status, done.exit_code) == ("timed_out", None)


def test_files(call, sandbox):
    data, path = os.urandom(100_000), f"{sandbox.workdir}/a b"
    assert call("file.upload_file", file=("name", data), path=path).file_size == len(data)
    assert sandbox.read_bytes(path) == b"".join(call("file.download_file", path=path)) == data
    content = base64.b64encode(b"one\ntwo\n").decode()
    assert call("file.write_file", file=path, content=content, encoding="base64").bytes_written == 8
    assert call("file.read_file", file=path, start_line=1).content == "two\n"


def test_the_gateway_wants_its_query(emulator):
    with pytest.raises(ApiError):
        agent_sandbox.Sandbox(base_url=emulator.url).bash.exec(command="true")
