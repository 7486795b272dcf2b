"""A gateway lasts exactly as long as its sandbox, and without it the network is closed."""

import contextlib
import os
import select
import signal
import subprocess
import sys

import pytest

from sandplug import ProviderError, UnsupportedError, create_sandbox, open_sandbox
from sandplug._local import egress
from sandplug._local.egress.gateway.linking import open_process
from sandplug.provider import Options
from tests.egress.clients import curl
from tests.egress.site import TOKEN
from tests.egress.world import gateway_of

SPEC = "local?network=other.test&hidden_env.API_TOKEN=api.test"
CREATOR = """
import os, sys, sandplug
print(sandplug.open_sandbox(sys.argv[1], keep=sys.argv[2] == "keep").uri, flush=True)
sys.stdin.read()
os._exit(0)
"""


@contextlib.contextmanager
def watching(sandbox):
    """Gives a function that says whether the sandbox's gateway has ended within some seconds."""
    with open(open_process(gateway_of(sandbox)), "rb") as process:
        yield lambda seconds: bool(select.select([process], [], [], seconds)[0])


def start_creator(world, mode):
    command = [sys.executable, "-c", CREATOR, SPEC, mode]
    return world.call(
        subprocess.Popen, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def assert_has_the_rules(sandbox, seen):
    assert curl(sandbox, '-H "X-Key: $API_TOKEN" https://api.test other.test').output == "hello" * 2
    assert seen[-2].headers["X-Key"] == TOKEN
    assert curl(sandbox, "git.test").exit_code == 7
    assert sandbox.denied_hosts() == ["git.test"]


def test_a_kept_sandbox_has_its_rules_after_its_creator_has_gone_and_so_has_a_fork(world, seen):
    with start_creator(world, "keep") as creator:
        uri = creator.communicate()[0].strip()
    sandbox = open_sandbox(uri)
    with watching(sandbox) as has_ended:
        try:
            assert_has_the_rules(sandbox, seen)
            with sandbox.fork() as fork:
                assert fork.denied_hosts() == []
                assert_has_the_rules(fork, seen)
        finally:
            sandbox.destroy()
        assert has_ended(60)


@pytest.mark.slow
def test_it_ends_with_an_owner_that_dies(world):
    with start_creator(world, "own") as creator:
        uri = creator.stdout.readline().strip()
        with open_sandbox(uri) as sandbox, watching(sandbox) as ended:
            assert not ended(0)
            creator.kill()
            assert ended(60)


def test_it_ends_at_the_ttl(world):
    with open_sandbox("local", network="api.test") as sandbox, watching(sandbox) as has_ended:
        sandbox.extend(0.1)
        assert has_ended(60)


def test_destroying_leaves_no_process_not_even_a_zombie(world):
    with open_sandbox("local", network="api.test") as sandbox:
        pid = gateway_of(sandbox)
    assert not os.path.exists(f"/proc/{pid}")


def test_a_killed_gateway_closes_the_network(world, seen):
    with open_sandbox("local", network="api.test") as sandbox, watching(sandbox) as has_ended:
        address = curl(sandbox, "api.test -o /dev/null -w '%{remote_ip}'").output
        os.kill(gateway_of(sandbox), signal.SIGKILL)
        assert has_ended(60)
        assert curl(sandbox, f"--max-time 1 --resolve api.test:80:{address} api.test").exit_code
        assert len(seen) == 1
        with pytest.raises(ProviderError, match="network is closed"):
            sandbox.denied_hosts()


@pytest.mark.parametrize("network", ["off", "on"])
def test_a_sandbox_without_a_list_has_no_gateway(world, monkeypatch, network):
    monkeypatch.delattr(egress.launching, "_start")
    with create_sandbox("local", network=network) as sandbox:
        assert sandbox.denied_hosts() == []


def test_a_namespace_that_has_another_way_out_is_refused(world, tmp_path):
    line = "busybox ip link add out type veth && busybox ip link set out up && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    for prefix, cause in ([], "shares this machine's"), (["unshare", "--net"], "through out"):
        command = [*prefix, "sh", "-c", line if prefix else "echo; exec cat"]
        with world.call(subprocess.Popen, command, **pipes) as process:
            process.stdout.readline()
            gateway = egress.Gateway(Options(network="api.test"), keep=False)
            with contextlib.ExitStack() as stack, pytest.raises(UnsupportedError, match=cause):
                stack.enter_context(gateway).connect(process.pid, str(tmp_path))
