"""The caller's own proxy is used as its variables say."""

import pytest

from sandplug import open_sandbox
from tests.egress.clients import converse, curl
from tests.egress.site import TOKEN, Proxy

HOSTS = "remote.test,api.test,git.test,other.test,*.wild.test,db.test:5432,localhost:8080"
LOGIN = "Basic bWU6cEBzcw=="


@pytest.fixture(scope="module")
def proxied(world):
    world.serve(3128, Proxy)
    world.serve(3129, Proxy, tls=world.tls)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("http_proxy", "me:p%40ss@proxy.test:3128")
        patch.setenv("HTTPS_PROXY", "https://me:p%40ss@proxy.test:3129/")
        patch.setenv("NO_PROXY", "pi.test, .GIT.test")
        sandbox = open_sandbox("local", network=HOSTS, hidden_env={"API_TOKEN": "api.test"})
    with sandbox:
        yield sandbox


@pytest.fixture
def asked(world):
    world.asked_of_proxy.clear()
    return world.asked_of_proxy


def test_it_is_asked_by_name_with_a_login_that_the_sandbox_never_sees(proxied, asked, seen):
    assert curl(proxied, "-k https://remote.test").output == "hello"
    assert curl(proxied, "http://remote.test/a?b").output == "from the proxy"
    assert curl(proxied, '-H "X-Key: $API_TOKEN" https://api.test').output == "hello"
    targets = ["remote.test:443", "http://remote.test/a?b", "api.test:443"]
    assert asked == [(target, LOGIN) for target in targets]
    assert seen[-1].headers["X-Key"] == TOKEN
    assert "proxy" not in proxied.execute("env").output.lower()


def test_exceptions_loopback_and_other_protocols_go_directly(proxied, asked):
    assert curl(proxied, "https://git.test http://localhost:8080").output == "hellohello"
    assert converse(proxied, "db.test", 5432, b"x") == b"ready\nX"
    assert not asked


def test_it_opens_nothing_that_the_list_does_not(proxied, asked):
    for arguments in ("-x proxy.test:3128 http://api.test", "http://private.wild.test"):
        assert curl(proxied, f"--fail {arguments}").exit_code in (7, 22)
    assert not asked
    assert proxied.denied_hosts() == ["proxy.test:3128", "private.wild.test"]


def test_its_refusal_is_not_bypassed(proxied, asked, seen):
    assert curl(proxied, "https://other.test").exit_code == 35
    assert asked == [("other.test:443", LOGIN)]
    assert not seen
