"""`sandplug mcp`."""

from __future__ import annotations

import importlib.util
import shlex

import anyio
import click

from .. import Sandbox, UnsupportedError, aopen_sandbox
from .._config.spec import resolve
from .._ops.commands.setup import SetupScript
from ..integrations.tools import _instructions
from ..integrations.tools._calling import Toolbox
from ..integrations.tools._catalogue import PRESETS, Preset
from .shared import setup_option, spec_option
from .uploads import Copy, copy_option, upload_all


@click.command()
@spec_option
@setup_option
@copy_option
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS), case_sensitive=False),
    help="Offer the tools that these models are trained on.",
)
@click.option("--shell", metavar="NAME", help="Run commands in the lasting shell of this name.")
@click.option("--jobs", is_flag=True, help="Also offer the tools for background jobs.")
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Offer only this. Repeatable.")
@click.option("--skills", metavar="DIR", multiple=True, help="The sandbox's skills. Repeatable.")
def mcp(
    spec: str | None,
    setup: str | None,
    copies: list[Copy],
    preset: Preset | None,
    shell: str | None,
    jobs: bool,
    tools: tuple[str, ...],
    skills: tuple[str, ...],
) -> None:
    """Serve a sandbox to an MCP client over stdio.

    The sandbox starts at the first tool call and ends with the server. Nothing is copied back: the
    server prints the `sandplug cp` command that gets work out while it runs.
    """
    # Mistakes should stop the server now, and not surface in a model's first call.
    target = resolve(spec, {})
    has_shell = target.provider.capabilities.shell
    if not has_shell and (preset or jobs or copies or shell is not None):
        raise click.UsageError("--preset, --shell, --jobs and --copy need a sandbox with a shell.")
    if copies and target.sandbox_id:
        raise click.UsageError(
            "--copy would overwrite this sandbox's work each time the server starts. "
            "Copy once, with `sandplug cp`."
        )
    names = tools or (None if has_shell else ["run_code"])
    toolbox = Toolbox(names, skills, preset=preset, shell=shell, jobs=jobs)
    if setup:
        SetupScript.load(setup)
    if not importlib.util.find_spec("mcp"):
        raise UnsupportedError(
            "The MCP server needs the mcp extra. In a checkout of sandplug, run: "
            "pip install '.[mcp]'"
        )
    from ..integrations._mcp import serve

    async def open_one() -> Sandbox:
        sandbox = await aopen_sandbox(spec, setup_script_path=setup)
        try:
            await upload_all(sandbox, copies)
        except BaseException:
            await sandbox.aclose()
            raise
        for _, remote in copies:
            command = shlex.join(["sandplug", "cp", "-s", sandbox.uri, f":{remote}", "TARGET"])
            click.echo(f"sandplug: to get the work out before the server ends: {command}", err=True)
        return sandbox

    anyio.run(serve, open_one, toolbox, _instructions.of_spec(spec, {}) + _of_copies(copies))


def _of_copies(copies: list[Copy]) -> str:
    if not copies:
        return ""
    places = ", ".join("the working directory" if path == "." else path for _, path in copies)
    return (
        f" The user's files are in {places}, as a copy: changes do not reach the originals, and "
        "are lost when this server ends. Hand your work over, for instance as the output of "
        "`git diff`, or tell the user to fetch it with `sandplug ls` and `sandplug cp`."
    )
