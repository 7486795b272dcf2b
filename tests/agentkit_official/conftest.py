"""These tests need an environment of their own: see requirements.txt."""

import os

import pytest

from sandplug_agentkit.emulator import AgentKitEmulator

# Read on import. Without them, LiteLLM downloads a price list and VeADK asks its cloud for a key.
os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MODEL_AGENT_API_KEY": "unused"}


@pytest.fixture(scope="session")
def emulator(private_state, tmp_path_factory):
    with (
        AgentKitEmulator() as emulator,
        emulator.activated(),
        pytest.MonkeyPatch.context() as patch,
    ):
        # The official SDK reads its settings from the home folder.
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield emulator


@pytest.fixture
def keys(emulator):
    return os.environ["VOLCENGINE_ACCESS_KEY"], os.environ["VOLCENGINE_SECRET_KEY"]
