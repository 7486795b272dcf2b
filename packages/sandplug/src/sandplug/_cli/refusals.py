"""Tells the user which hosts the sandbox's network rules refused."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Iterator
from urllib.parse import quote

import click

from .. import Sandbox, SandboxError
from .._config.spec import default_spec

_NETWORK = re.compile(r"[?&]\s*network\s*=[^&]*[^&\s,]", re.I)
_MAX_HOSTS = 20


@contextlib.contextmanager
def reporting_refusals(sandbox: Sandbox, spec: str | None) -> Iterator[None]:
    """Prints those that were first refused during the block."""
    earlier = [] if sandbox.is_new else _denied(sandbox)
    yield
    # The names come from the sandbox, and must not steer the terminal or add an option.
    hosts = [quote(host, safe=":[]") for host in _denied(sandbox) if host not in earlier]
    if not hosts:
        return
    shown, more = hosts[:_MAX_HOSTS], f" and {len(hosts) - _MAX_HOSTS} more"
    click.echo(
        f"sandplug: the network rules refused {', '.join(shown)}{more if shown != hosts else ''}",
        err=True,
    )
    click.echo(f"sandplug: {_advice(spec or default_spec(), ','.join(shown))}", err=True)


def _denied(sandbox: Sandbox) -> list[str]:
    if isinstance(sandbox.network, bool):
        return []
    try:
        return sandbox.denied_hosts()
    except SandboxError:  # Most providers cannot know, and the command's result matters more.
        return []


def _advice(spec: str, hosts: str) -> str:
    rule = _NETWORK.search(spec)
    if not rule:
        return f"to allow them, create a sandbox with {hosts} in its network option"
    wider = f"{spec[: rule.end()]},{hosts}{spec[rule.end() :]}".strip()
    return f"to allow them: -s {shlex.quote(_without_secrets(wider))}"


def _without_secrets(spec: str) -> str:
    """This line may end up in a log, and the spec may have come from a variable."""
    secret = r"([?&]\s*(?:env\.[^=&]*|\w*(?:key|token|secret|password)\w*\s*)=)[^&]*"
    return re.sub(secret, r"\1...", spec, flags=re.I)
