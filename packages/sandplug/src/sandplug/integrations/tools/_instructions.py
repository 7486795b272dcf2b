"""What a model is told of its sandbox: at the start, and when the network refuses something."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ... import ProviderError, Sandbox, SandboxError, UnsupportedError
from ..._config.spec import resolve
from ..._provider.options import network_in_force
from ._tool import Memory

_OPENING = "These tools work in one sandbox, whose files last from call to call."
_PROGRAMS = "bash git python3 pip uv node npm gcc make curl apt-get apk"
_SURVEY = f"""pwd; (. /etc/os-release; echo "$PRETTY_NAME") 2>/dev/null || uname -s; uname -m
id -un 2>/dev/null || id -u
for each in {_PROGRAMS}; do command -v $each >/dev/null && printf '%s ' $each; done"""
_MAX_HOSTS = 5


async def of_sandbox(sandbox: Sandbox) -> str:
    facts = [_OPENING]
    if sandbox.capabilities.shell:
        answer = (await sandbox.arun(["sh", "-c", _SURVEY], timeout=60)).stdout[:5000]
        lines = answer.decode(errors="replace").rsplit("\n", 4)
        if len(lines) < 5:
            raise ProviderError("The sandbox did not say what system it has.")
        workdir, system, machine, user, programs = lines
        facts.append(f"The working directory is {workdir}.")
        facts.append(f"The system is {system or 'Linux'} on {machine}, and you are {user}.")
        if programs:
            facts.append(f"Its programs include: {', '.join(programs.split())}.")
    return " ".join([*facts, _network(sandbox.network)])


def of_spec(spec: str | None, overrides: Mapping[str, Any]) -> str:
    """For a sandbox that starts only at the first call."""
    target = resolve(spec, overrides)
    options, is_new = target.provider.options, target.sandbox_id is None
    facts = [_OPENING]
    if options.workdir:
        facts.append(f"The working directory is {options.workdir}.")
    elif target.provider.capabilities.shell:
        facts.append("Relative paths start in its working directory, which `pwd` shows.")
    if options.image and is_new:
        facts.append(f"The system is Linux, from the image {options.image}.")
    else:
        facts.append("The system is Linux.")
    facts.append(_network(network_in_force(options) if is_new else None))
    for name, hosts in options.hidden_env.items():
        facts.append(
            f"${name} holds a stand-in, which becomes the real secret in the headers of HTTPS "
            f"requests to {', '.join(hosts)}."
        )
    return " ".join(facts)


def _network(network: bool | tuple[str, ...] | None) -> str:
    if network is None:
        return "Its network may be restricted."
    if network is True:
        return "It has network access."
    if not network:
        return "It has no network access, so nothing can be downloaded."
    return f"Its network reaches only these hosts: {', '.join(network)}."


async def refusals(sandbox: Sandbox, memory: Memory, output: str) -> str:
    """A note on hosts that were refused since the last one, or that `output` names again."""
    if isinstance(sandbox.network, bool) or not memory.knows_denials:
        return ""
    try:
        denied = await sandbox.adenied_hosts()
    except (SandboxError, OSError) as error:  # The command's own result matters more.
        memory.knows_denials = not isinstance(error, UnsupportedError)
        return ""
    hosts = [h for h in denied if h not in memory.told_hosts or h.rsplit(":", 1)[0] in output]
    memory.told_hosts = set(denied)
    if not hosts:
        return ""
    named = ", ".join(hosts[-_MAX_HOSTS:]) + (" and more" if hosts[_MAX_HOSTS:] else "")
    return (
        f"[The sandbox's network rules refused {named}. Trying again will not help: use an "
        "allowed host, or ask the user to allow it.]"
    )
