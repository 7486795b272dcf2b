"""The contract on the core's own providers and on wrapped backends."""

import functools

import pytest

from sandplug import list_sandboxes
from sandplug._local.providers import LocalProvider
from sandplug.testing import ProviderContract
from tests.support.backends import open_transport, shell_backend
from tests.support.services import service


def living():
    return {info.id for info in list_sandboxes("local")}


@pytest.mark.every_rule
class TestLocal(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        """Also holds the kit to what it promises a paying user."""
        create, ttls, crowds = LocalProvider.create, [], []
        before = living()

        def counting(provider, launch):
            ttls.append(provider.options.ttl)
            crowds.append(len(living() - before) + 1)
            return create(provider, launch)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(LocalProvider, "create", counting)
            yield "local"
        assert living() <= before
        assert len(ttls) <= 70 and max(crowds, default=0) <= cls.listed_at_once
        assert [ttl for ttl in ttls if ttl > 300] in ([], [1800])


class TestHost(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return "host"


class TestWrappedShell(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return shell_backend


@pytest.mark.every_rule
class TestWrappedBusyBox(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return functools.partial(open_transport, "busybox")


@pytest.mark.every_rule
class TestManglingTransport(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return functools.partial(open_transport, "mangling")


class TestExampleProvider(ProviderContract):
    """Found by its entry point, once installed: pip install . ./examples/sandplug-example"""

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        with service("example") as spec:
            yield spec
