"""`sandplug mcp`."""

from __future__ import annotations

import functools
import importlib.util

import anyio
import click

from .._config.spec import resolve
from .._errors import UnsupportedError
from .._lifecycle.opening import aopen_sandbox
from .._ops.commands.setup import SetupScript
from ..integrations.tools._calling import Toolbox
from .shared import setup_option, spec_option


@click.command()
@spec_option
@setup_option
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Offer only this. Repeatable.")
@click.option("--skills", metavar="DIR", multiple=True, help="The sandbox's skills. Repeatable.")
def mcp(
    spec: str | None, setup: str | None, tools: tuple[str, ...], skills: tuple[str, ...]
) -> None:
    """Serve a sandbox to an MCP client over stdio.

    The sandbox starts at the first tool call and ends with the server.
    """
    # Mistakes should stop the server now, and not surface in a model's first call.
    has_shell = resolve(spec, {}).provider.capabilities.shell
    toolbox = Toolbox(tools or (None if has_shell else ["run_code"]), skills)
    if setup:
        SetupScript.load(setup)
    if not importlib.util.find_spec("mcp"):
        raise UnsupportedError(
            "The MCP server needs the mcp extra. In a checkout of sandplug, run: "
            "pip install '.[mcp]'"
        )
    from ..integrations._mcp import serve

    anyio.run(serve, functools.partial(aopen_sandbox, spec, setup_script_path=setup), toolbox)
