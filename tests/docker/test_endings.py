"""What a handle is told when its container has gone, and what outlasts a handle."""

import pytest

from sandplug import SandboxGoneError, create_sandbox, open_sandbox
from tests.docker.doubles import fetch
from tests.support.cloud_faults import wait_until


@pytest.mark.parametrize("reason", ["expired", "removed"])
def test_the_reason_is_given(engine, reason):
    with create_sandbox(engine.spec) as sandbox:
        if reason == "expired":
            sandbox.extend(3)
        else:
            engine.api("DELETE", f"/containers/{sandbox.id}?force=1")
        wait_until(lambda: sandbox.id not in engine.containers())
        for look in (lambda: sandbox.execute("true"), lambda: open_sandbox(sandbox.uri)):
            with pytest.raises(SandboxGoneError) as gone:
                look()
            assert gone.value.reason == reason


def test_an_unknown_id_has_no_reason(engine):
    with pytest.raises(SandboxGoneError, match="never existed") as gone:
        open_sandbox("docker://0123456789ab")
    assert gone.value.reason is None


def test_an_endpoint_outlasts_its_handle_and_ends_with_the_container(engine):
    with create_sandbox(engine.spec) as owner:
        with create_sandbox(owner.uri) as lease:
            lease.execute("echo page >index.html; httpd -p 127.0.0.1:8000")
            url = lease.endpoint(8000).url
        assert fetch(url) == b"page\n"
        assert owner.endpoint(8000).url == url
        engine.api("DELETE", f"/containers/{owner.id}?force=1")

        def is_closed():
            with pytest.raises(OSError) as failure:
                fetch(url)
            return "refused" in str(failure.value)

        wait_until(is_closed)
