import contextlib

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
    def sandbox_spec(cls, request):
        namespace = Namespace()
        with contextlib.ExitStack() as stack:
            rules = [item.name for item in request.session.items if item.cls is cls]
            if any(word in name for name in rules for word in ("network", "host", "hidden")):
                request.getfixturevalue("python_image")  # It costs a pod, and an import.
                stack.enter_context(request.getfixturevalue("node").enforcing(namespace))
            if any("volume" in name for name in rules):
                namespace.offer_volumes(2)
            yield namespace.spec
