"""Tests for Runloop and LangSmith, which both keep a log of commands and build images."""

import base64
import contextlib
import re
import subprocess
import sys

import pytest
from starlette.responses import Response

from sandplug import ProviderError, QuotaExceededError, SandboxError, create_sandbox, open_sandbox
from sandplug._config.spec import resolve
from sandplug.testing.emulation import Fault


def readable(log):
    """All that a reader of the log could see, with its base64 decoded."""
    outputs = [process.output("stdout").decode("latin-1") for _, process in log]
    text = "\n".join([*(command for command, _ in log), *outputs])
    runs = re.findall(r"[A-Za-z0-9+/]{12,}", re.sub(r"(?<=\S{76})[\n\x1e]", "", text))
    shifted = [run[start:] for run in runs for start in range(4)]
    return text + "".join(
        base64.b64decode(run[: len(run) // 4 * 4]).decode("latin-1") for run in shifted
    )


@contextlib.contextmanager
def killed_after(emulator, spec, then="pass"):
    """Another process opens a sandbox, as `sb`. It is killed at the end of the block."""
    program = f"import sandplug; sb = sandplug.open_sandbox({spec!r}); {then}; print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-u", "-c", program]
    with subprocess.Popen(command, env=emulator.environment(), **pipes) as owner:
        try:
            yield owner
        finally:
            owner.kill()


@pytest.mark.usefixtures("nothing_left")
class LoggedService:
    """Needs the fixtures of `tests.support.emulated`, and `log`: (command, process) pairs.

    Attributes:
        quota: The emulator's attribute that holds it.
        build_route: The request that stores a built image.
        sdk_method: One that the provider calls for each command, as `monkeypatch` names it.
    """

    spec: str
    quota: str
    build_route: str
    sdk_method: str

    def test_the_values_of_variables_stay_out_of_the_log(self, log):
        log.clear()
        both = 'echo "${#FIRST} ${#SECOND}"'
        with create_sandbox(self.spec, env={"FIRST": "hush-first"}) as sandbox:
            assert sandbox.execute(both, env={"SECOND": "hush-second"}).output == "10 11\n"
            assert sandbox.spawn('exit "${#SECOND}"', env={"SECOND": "hush-spawn"}).wait() == 10
            with create_sandbox(sandbox.uri) as again:
                assert again.execute(both).output == "10 0\n"
            assert "hush-" not in readable(log)
            sandbox.execute("echo $FIRST")  # What a command prints is another matter.
            assert "hush-first" in readable(log)

    @pytest.mark.parametrize("body", ['{"status": "ok"}', "[]", "null", "<html>", ""])
    def test_an_unrelated_reply_is_no_empty_listing(self, emulator, monkeypatch, body):
        reply = Response(body, media_type="text/html" if "<" in body else "application/json")
        monkeypatch.setattr(emulator, "fault_response", lambda _: reply)
        emulator.faults.add(Fault("^GET ", status=200, times=99))
        provider = resolve(self.spec, {}).provider
        with contextlib.closing(provider):
            for call in (lambda: provider.list({}), provider.list_snapshots):
                with pytest.raises(ProviderError):
                    call()
            with pytest.raises(ProviderError):
                provider.attach("any")

    def test_a_programming_error_is_not_retried(self, shared, monkeypatch):
        calls = []

        def broken(*_, **__):
            calls.append(1)
            raise AttributeError("a bug")

        monkeypatch.setattr(self.sdk_method, broken)
        with pytest.raises(AttributeError, match="a bug"):
            shared.ls()
        assert len(calls) == 1

    def test_a_full_quota_is_not_retried(self, emulator, monkeypatch):
        monkeypatch.setattr(emulator, self.quota, 1)
        with pytest.raises(QuotaExceededError) as caught:
            open_sandbox(self.spec)
        assert not caught.value.retryable
        assert emulator.faults.count("^POST") == 1

    def test_a_dockerfile_is_built_once_for_each_content(self, emulator, tmp_path):
        steps = "FROM debian\r\nWORKDIR /workspace\r\nCOPY . .\r\nRUN cat note note >twice\r\n"
        (tmp_path / "Dockerfile").write_bytes(steps.encode("utf-8-sig"))
        (tmp_path / ".dockerignore").write_text("secret\n")
        for number, (note, builds) in enumerate([("a", 1), ("a", 1), ("b", 2)]):
            (tmp_path / "note").write_text(note)
            (tmp_path / "secret").write_text(str(number))
            with create_sandbox(self.spec, dockerfile=tmp_path / "Dockerfile") as sandbox:
                found = sandbox.execute("cd /workspace && cat twice && test ! -e secret")
            assert (found.output, found.exit_code) == (note * 2, 0)
            assert emulator.faults.count(self.build_route) == builds

    def test_a_failed_build_shows_its_log(self, tmp_path):
        (tmp_path / "Dockerfile").write_text("FROM debian\nRUN echo no-$((6 * 7)); false\n")
        with pytest.raises(ProviderError, match="(?s)cannot build.*no-42"):
            open_sandbox(self.spec, dockerfile=tmp_path / "Dockerfile")

    def test_commands_and_files_belong_to_the_user(self):
        with create_sandbox(self.spec, user="nobody", workdir="/tmp/job", env={"A": "b"}) as first:
            first.write("small", "x")
            first.write("large", large := bytes(5 * 2**20))
            with create_sandbox(first.uri) as again:
                done = again.execute("echo $A; id -un; stat -c %U small large .")
                assert done.output.split() == ["b", *["nobody"] * 4]
                assert again.read_bytes("large") == large
                assert again.execute("id -u", user="root").output == "0\n"

    def test_a_user_who_does_not_exist_is_named(self):
        with pytest.raises(SandboxError, match="absent"):
            open_sandbox(self.spec, user="absent")

    def test_a_stream_keeps_its_bytes(self, shared):
        data, received = bytes(range(256)) * 5000, b""
        provider = resolve(self.spec, {}).provider
        with contextlib.closing(provider):
            stream = provider.attach(shared.id).open_stream(["head", "-c", str(len(data))])
            with pytest.raises(TimeoutError):
                stream.read(0.01)
            stream.write(data)
            while piece := stream.read(120):
                received += piece
            stream.close()
        assert received == data
