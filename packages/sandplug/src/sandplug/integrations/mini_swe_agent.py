"""Runs mini-swe-agent's commands on any provider.

mini --environment-class sandplug.integrations.mini_swe_agent.SandplugEnvironment
"""

from __future__ import annotations

import functools
import os
import shlex
from typing import Any

from minisweagent.exceptions import Submitted
from pydantic import BaseModel, Field

from .. import OutcomeUnknownError, open_sandbox

__all__ = ["SandplugEnvironment"]

_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_MAX_OUTPUT = 64 * 2**20
_UNAME = {"system": "-s", "node": "-n", "release": "-r", "version": "-v", "machine": "-m"}


class _Config(BaseModel):
    # It may hold a key, so it stays out of prompts and saved trajectories.
    spec: str | None = Field(None, exclude=True, repr=False)
    image: str | None = None
    cwd: str = ""
    env: dict[str, str] = {}
    forward_env: list[str] = []
    timeout: float = 30
    interpreter: list[str] = []


class SandplugEnvironment:
    """A sandbox that lasts until `cleanup()` or the program's exit. Each command gets a new shell.

    Args:
        spec: A config string. By default `$SANDPLUG_SANDBOX`, or else `local`.
        image: The image to start from, if the spec names none.
        cwd: Where commands start. By default the sandbox's working directory.
        env: Variables for every command.
        forward_env: Names of your own variables to pass on.
        timeout: Seconds for each command; 30 by default.
        interpreter: What runs a command, such as `["bash", "-lc"]`. By default bash, or else sh.

    Other keywords, such as those of the stock Docker settings, are passed over.
    """

    def __init__(self, **settings: Any) -> None:
        self.config = config = _Config(**settings)
        forwarded = {name: os.environ[name] for name in config.forward_env if name in os.environ}
        self.sandbox = open_sandbox(
            config.spec, image=config.image, workdir=config.cwd or None, env=forwarded | config.env
        )

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None
    ) -> dict[str, Any]:
        """Run the action's command. Raises `Submitted` if its output ends the task."""
        command, seconds = action.get("command", ""), timeout or self.config.timeout
        if self.config.interpreter:
            command = shlex.join([*self.config.interpreter, command])
        try:
            result = self.sandbox.execute(
                command, cwd=cwd or None, timeout=seconds, max_output=_MAX_OUTPUT
            )
        except (OSError, ValueError, OutcomeUnknownError) as error:
            return _failure("", error)
        if result.timed_out:
            late = TimeoutError(f"it timed out after {seconds:g} seconds, and was killed")
            return _failure(result.output, late)
        first, _, submission = result.output.lstrip().partition("\n")
        if first.strip() == _SUBMIT and result.exit_code == 0:
            if result.truncated:
                return _failure("", ValueError(f"the submission is over {_MAX_OUTPUT} bytes"))
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": result.output, "returncode": result.exit_code, "exception_info": ""}

    def get_template_vars(self, **extra: Any) -> dict[str, Any]:
        """The settings, and the sandbox's own `system`, `release`, `version` and `machine`."""
        return self.config.model_dump() | {"cwd": self.sandbox.workdir} | self._uname | extra

    def serialize(self) -> dict[str, Any]:
        settings = self.config.model_dump(mode="json") | {"provider": self.sandbox.provider}
        kind = f"{type(self).__module__}.{type(self).__name__}"
        return {"info": {"config": {"environment": settings, "environment_type": kind}}}

    def cleanup(self) -> None:
        """Destroy the sandbox, or let go of one that the spec attached to."""
        self.sandbox.close()

    @functools.cached_property
    def _uname(self) -> dict[str, str]:
        said = self.sandbox.run("; ".join(f"uname {flag} || echo" for flag in _UNAME.values()))
        return dict(zip(_UNAME, said.stdout.decode(errors="replace").split("\n"), strict=False))


def _failure(output: str, error: Exception) -> dict[str, Any]:
    return {
        "output": output,
        "returncode": -1,
        "exception_info": f"The command did not finish: {error}",
        "extra": {"exception_type": type(error).__name__, "exception": str(error)},
    }
