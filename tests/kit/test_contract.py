"""The whole contract on the core's own providers and on wrapped backends."""

import functools

import pytest

from sandplug.testing import ProviderContract
from tests.support.backends import open_transport, shell_backend


class TestLocal(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return "local"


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


class TestWrappedBusyBox(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return functools.partial(open_transport, "busybox")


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
        return "example"
