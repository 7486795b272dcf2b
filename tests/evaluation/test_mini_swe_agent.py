"""The real agent, with its stock prompts and a scripted model."""

import json
import platform

import pytest
import yaml
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_path
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output

from sandplug import list_sandboxes

CLASS = "sandplug.integrations.mini_swe_agent.SandplugEnvironment"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@pytest.fixture
def stock():
    return yaml.safe_load(get_config_path("default.yaml").read_text())


@pytest.fixture
def environment(stock, monkeypatch):
    monkeypatch.setenv("FORWARDED", "yours")
    settings = {"spec": "local?env.KEY=hush", "cwd": "/testbed", "forward_env": ["FORWARDED"]}
    made = get_environment(stock["environment"] | settings | {"environment_class": CLASS})
    yield made
    made.cleanup()
    assert not list_sandboxes("local")


def test_an_agent_works_and_submits_a_large_patch_whole(stock, environment):
    commands = ["seq 400000 >patch", f"{SUBMIT}; false", f"{SUBMIT} && cat patch"]
    model = DeterministicModel(outputs=[make_output("", [{"command": each}]) for each in commands])
    agent = DefaultAgent(model, environment, **stock["agent"] | {"cost_limit": 0})
    ending = agent.run("Count.")
    assert ending["exit_status"] == "Submitted" and agent.n_calls == 3
    assert ending["submission"].split() == [str(number) for number in range(1, 400_001)]
    assert platform.release() in agent.messages[1]["content"]
    assert "hush" not in json.dumps(agent.serialize())


def test_a_command_gets_the_settings_and_gives_both_streams(environment):
    result = environment.execute({"command": "pwd; echo $PAGER $FORWARDED >&2; exit 3"})
    assert result == {"output": "/testbed\ncat yours\n", "returncode": 3, "exception_info": ""}


def test_a_timeout_or_an_impossible_command_is_a_result(environment):
    late = environment.execute({"command": "echo so far; sleep 60"}, timeout=2)
    assert (late["output"], late["returncode"]) == ("so far\n", -1)
    assert "timed out" in late["exception_info"]
    assert "NUL" in environment.execute({"command": "\0"})["exception_info"]
