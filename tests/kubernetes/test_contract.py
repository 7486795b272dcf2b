import pytest

from sandplug.testing import ProviderContract
from tests.kubernetes.support import PATIENCE, Namespace

pytestmark = pytest.mark.timeout(1200)


class TestKubernetes(ProviderContract):
    patience = PATIENCE / 2
    listed_at_once = 2
    reachable_url = "http://10.96.0.1:443/"

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, node_network):
        namespace = Namespace()
        with node_network.enforcing(namespace):
            yield namespace.spec
        namespace.assert_emptied()
