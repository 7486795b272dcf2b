"""Runs a smolagents `CodeAgent`'s code on any provider."""

from __future__ import annotations

import ast
import inspect
import io
from collections.abc import Sequence
from typing import Any

import PIL.Image
from smolagents import serialization
from smolagents.local_python_executor import CodeOutput
from smolagents.monitoring import AgentLogger, LogLevel
from smolagents.remote_executors import RemotePythonExecutor
from smolagents.utils import AgentError

from .. import CodeResult, Sandbox, open_sandbox

__all__ = ["SandplugExecutor"]

_ANSWER = "application/vnd.sandplug.final-answer"
_IMAGES = {"image/png": "PNG", "image/jpeg": "JPEG"}
_DISTRIBUTIONS = {"PIL": "pillow", "sklearn": "scikit-learn", "bs4": "beautifulsoup4"}


class SandplugExecutor(RemotePythonExecutor):  # type: ignore[misc]
    """For `CodeAgent(executor=...)`. The sandbox needs Python, and variables last between steps.

    Nothing from the sandbox is unpickled, so a final answer must be plain data or an image.

    Args:
        spec: A config string, or an open `Sandbox`, which `cleanup` then leaves open.
        additional_imports: Modules that pip installs if the sandbox lacks them.
        logger: The agent's, if its log is to show what the executor does.
        **options: As for `create_sandbox`. `timeout` bounds each step.

    Raises:
        AgentError: A package could not be installed.
    """

    def __init__(
        self,
        spec: str | Sandbox | None = None,
        additional_imports: Sequence[str] = (),
        logger: AgentLogger | None = None,
        **options: Any,
    ) -> None:
        super().__init__(list(additional_imports), logger or AgentLogger(LogLevel.OFF))
        self._tools: dict[str, Any] = {}
        self._is_owner = not isinstance(spec, Sandbox)
        self.sandbox = spec if isinstance(spec, Sandbox) else open_sandbox(spec, **options)
        try:
            self.install_packages(self.additional_imports)
        except BaseException:
            self.cleanup()
            raise

    def run_code_raise_errors(self, code: str) -> CodeOutput:
        """The output is the final answer, else the last image shown, else the final value."""
        result = self.sandbox.run_code(code)
        logs = result.stdout + result.stderr
        if result.state_lost:
            logs += "\n[The interpreter was restarted, so earlier variables are gone.]"
            tools, self._tools = self._tools, {}
            if tools:
                self.send_tools(tools)
        for output in result.outputs:
            if output.mime == _ANSWER:
                answer = serialization.SafeSerializer.loads(
                    output.data.decode(), allow_pickle=False
                )
                return CodeOutput(output=answer, logs=logs, is_final_answer=True)
        if result.error:
            raise AgentError(f"{logs}\nThe code failed:\n{result.error}".lstrip(), self.logger)
        return CodeOutput(output=_shown(result), logs=logs, is_final_answer=False)

    def send_tools(self, tools: dict[str, Any]) -> None:
        # Under that key smolagents would rewrite the tool in place, to need numpy and Pillow.
        super().send_tools({f"tool {name}": tool for name, tool in tools.items()})
        if "final_answer" in tools:
            source = repr(inspect.getsource(serialization))
            self.run_code_raise_errors(_calling(_answering, "final_answer", repr(_ANSWER), source))
        self._tools = tools

    def install_packages(self, additional_imports: list[str]) -> list[str]:
        modules = {"PIL" if name == "pillow" else name.split(".")[0] for name in additional_imports}
        if wanted := {name: _DISTRIBUTIONS.get(name, name) for name in sorted(modules - {"*"})}:
            self.run_code_raise_errors(_calling(_install_missing, repr(wanted)))
        return additional_imports

    def cleanup(self) -> None:
        if self._is_owner:
            self.sandbox.close()


def _shown(result: CodeResult) -> object:
    for output in reversed(result.outputs):
        if output.mime in _IMAGES:
            return PIL.Image.open(io.BytesIO(output.data), formats=[_IMAGES[output.mime]])
    try:
        return ast.literal_eval(result.value or "None")
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return result.value


def _calling(function: Any, *arguments: str) -> str:
    """Code that runs one of the functions below in the sandbox."""
    call = f"{function.__name__}({', '.join(arguments)})"
    return f"from __future__ import annotations\n{inspect.getsource(function)}\n{call}\n"


def _answering(tool: Any, mime: str, serializer_source: str) -> None:
    """Makes `final_answer` end the snippet, with its value as an output of the type `mime`."""
    import builtins

    serializer: dict[str, Any] = {"__name__": "serialization"}
    exec(serializer_source, serializer)

    class Answer:
        def __init__(self, value: object) -> None:
            self.text = serializer["SafeSerializer"].dumps(value, allow_pickle=False)
            if len(self.text) > 15 * 2**20:
                raise ValueError("The answer is over 15 MiB. Save it as a file.")

        def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
            return {mime: self.text}

    def final_answer(*arguments: object, **keywords: object) -> None:
        vars(builtins)["display"](Answer(tool(*arguments, **keywords)))
        raise SystemExit(0)

    globals()["final_answer"] = final_answer


def _install_missing(distributions: dict[str, str]) -> None:
    import importlib.util
    import subprocess
    import sys

    missing = [
        name for module, name in distributions.items() if not importlib.util.find_spec(module)
    ]
    if missing:
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--", *missing], check=True)
