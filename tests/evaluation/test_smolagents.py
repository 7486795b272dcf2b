"""The real `CodeAgent`, with a scripted model."""

import sys

import pytest
from smolagents import ChatMessage, CodeAgent, Model, tool
from smolagents.utils import AgentError

from sandplug import create_sandbox, list_sandboxes
from sandplug.integrations.smolagents import SandplugExecutor


class Scripted(Model):
    def __init__(self, *snippets):
        super().__init__()
        self.snippets = list(snippets)

    def generate(self, messages, **_):
        return ChatMessage("assistant", f"<code>\n{self.snippets.pop(0)}\n</code>")


@tool
def double(number: int) -> int:
    """Doubles a number.

    Args:
        number: Any.
    """
    return 2 * number


def agent_of(executor, *snippets):
    return CodeAgent([double], Scripted(*snippets), executor=executor, verbosity_level=-1)


def test_an_agent_uses_tools_and_variables_and_answers_twice():
    snippets = ["x = double(given)\nprint('hello')\n[x]", "1 / 0", "final_answer({'x': (x, b'!')})"]
    with agent_of(SandplugExecutor("local"), *snippets, "final_answer('é' * 10**6)") as agent:
        assert agent.run("Go.", additional_args={"given": 21}) == {"x": (42, b"!")}
        first, second, _ = agent.memory.steps[1:]
        assert first.action_output == [42] and "hello" in first.observations
        assert "ZeroDivisionError" in str(second.error)
        assert agent.run("Again.") == "é" * 10**6
    assert not list_sandboxes("local")


def test_tools_are_there_again_after_the_interpreter_has_died():
    snippets = ["import os; os._exit(1)", "final_answer(double(2))"]
    with agent_of(SandplugExecutor("local"), *snippets) as agent:
        assert agent.run("Go.") == 4


def test_images_come_back_as_values_and_as_answers():
    """The sandbox's Python is this one, which has Pillow."""
    bin_folder = sys.executable.rpartition("/")[0]
    with create_sandbox("host", env={"PATH": f"{bin_folder}:/usr/bin:/bin"}) as sandbox:
        draw = "import PIL.Image\nimage = PIL.Image.new('RGB', (3, 2), 'red')\nimage"
        with agent_of(SandplugExecutor(sandbox, ["PIL"]), draw, "final_answer(image)") as agent:
            answer = agent.run("Draw.")
            shown = agent.memory.steps[1].action_output
        assert shown.size == answer.to_raw().size == (3, 2)
        assert sandbox.execute("true").exit_code == 0


def test_a_package_that_cannot_be_installed_raises_and_leaves_no_sandbox():
    with pytest.raises(AgentError, match="pip"):
        SandplugExecutor("local?env.PIP_NO_INDEX=1", ["absent_module"])
    assert not list_sandboxes("local")
