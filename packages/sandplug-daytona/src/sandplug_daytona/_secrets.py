"""`hidden_env`: one secret of the project for each variable, for as long as the sandbox lives.

Their names follow from the sandbox's mark, and their description is that mark.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._options import DaytonaOptions

if TYPE_CHECKING:
    from daytona import DaytonaV2Client, v2

COUNT_LABEL = "sandplug-secrets"
_PREFIX = "sandplug-hidden-"


def store(
    api: DaytonaV2Client, mark: str, options: DaytonaOptions
) -> list[v2.SandboxSecretAttachment]:
    """Safe to repeat. Gives what `create` takes as `secrets`."""
    attachments: list[v2.SandboxSecretAttachment] = []
    for number, (variable, value) in enumerate(options.hidden_values().items()):
        name, hosts = _name(mark, number), options.hidden_hosts(variable)
        api.secrets.set(name, value.get_secret_value(), allowed_domains=hosts, description=mark)
        attachments.append({"name": name, "env": variable})
    return attachments


def delete(api: DaytonaV2Client, mark: str, count: int) -> None:
    for number in range(count):
        discard(api, _name(mark, number))


def delete_orphans(api: DaytonaV2Client, is_orphan: Callable[[str], bool]) -> None:
    from daytona.v2 import ForbiddenError

    with contextlib.suppress(ForbiddenError):  # A key that may not see secrets has made none.
        for secret in list(api.secrets.iter()):
            if secret.name.startswith(_PREFIX) and is_orphan(secret.description or ""):
                discard(api, secret.name)


def hosts_by_variable(api: DaytonaV2Client, sandbox: v2.Sandbox) -> dict[str, tuple[str, ...]]:
    bindings = sandbox.get_secrets().bindings
    return {each.env: api.secrets.get(each.name).allowed_domains for each in bindings}


def discard(api: DaytonaV2Client, name: str) -> None:
    from daytona.v2 import NotFoundError

    with contextlib.suppress(NotFoundError):
        api.secrets.delete(name)


def _name(mark: str, number: int) -> str:
    return f"{_PREFIX}{hashlib.sha256(mark.encode()).hexdigest()[:16]}-{number}"
