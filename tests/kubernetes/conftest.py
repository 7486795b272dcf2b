"""These tests run inside `python -m tests.kubernetes.cluster`, with the shipped Role alone."""

import json
import os
from pathlib import Path

import pytest

from sandplug import create_sandbox
from tests.kubernetes.node import Node
from tests.kubernetes.support import Namespace, admin_kubeconfig, kubectl


@pytest.fixture(scope="session", autouse=True)
def worker_account(tmp_path_factory):
    assert "WITH_KUBERNETES_DIR" in os.environ, "run `nox -s kubernetes`"
    kubectl(
        "apply",
        "-f-",
        stdin={"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "worker"}},
    )
    config = json.loads(Path(admin_kubeconfig()).read_text())
    config["users"][0]["user"] = {"token": kubectl("create", "token", "worker", "--duration=8h")}
    path = tmp_path_factory.mktemp("account") / "kubeconfig"
    path.write_text(json.dumps(config))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(path))
        yield config


@pytest.fixture
def namespace():
    return Namespace()


@pytest.fixture(scope="session")
def shared_namespace():
    return Namespace()


@pytest.fixture(scope="session")
def sandbox(shared_namespace):
    with create_sandbox(shared_namespace.spec, env={"TOKEN": "s3cret"}) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture(scope="module")
def python_image(node):
    node.import_python_image()


# Each pod takes the emulated node many seconds, so by default the contract runs only these rules.
QUICK_RULES = {
    "test_a_command_runs_once",
    "test_a_failure_is_a_result_with_its_exit_code",
    "test_a_timeout_kills_the_command_and_its_children",
    "test_labels_show_in_the_listing_and_narrow_it",
    "test_run_gives_exact_bytes",
    "test_stdin_takes_any_bytes",
    "test_the_listing_shows_a_sandbox_with_its_mark_and_age",
    "test_the_uri_attaches_to_the_same_files",
}


def pytest_itemcollected(item):
    if item.path.name == "test_contract.py" and item.originalname not in QUICK_RULES:
        item.add_marker(pytest.mark.slow)
