"""Network policies. They belong to the account, so each is named after its devbox's mark."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Set
from typing import TYPE_CHECKING

from sandplug import ProviderError, SandboxGoneError
from sandplug.provider import split_hosts, wait_until

from ._errors import every, id_of, translated

if TYPE_CHECKING:
    from runloop_api_client import Runloop

_PREFIX = "sandplug-for-"
_RELEASE_SECONDS = 30
_CREATION_SECONDS = 3600  # By then the devbox that a policy was made for is listed, if it exists.


def ensure(client: Runloop, mark: str, network: bool | tuple[str, ...] | None) -> str:
    """The id of a policy that allows only what `network` lists. An earlier try may have made it."""
    for view in every(client.network_policies.list(name=_PREFIX + mark), "network_policies"):
        return str(view.id)
    domains, ranges = split_hosts(network)
    made = client.network_policies.create(
        name=_PREFIX + mark,
        allow_all=False,
        allowed_hostnames=sorted(set(domains)),
        allowed_cidrs=[{"cidr": cidr} for cidr in sorted(set(ranges))],
    )
    return id_of(made)


def delete(client: Runloop, policy_id: str) -> None:
    def deleted() -> bool:
        try:
            with contextlib.suppress(SandboxGoneError), translated():
                client.network_policies.delete(policy_id)
        except ProviderError as error:
            if getattr(error.__cause__, "status_code", None) in (400, 409):
                return False  # A devbox holds it until its shutdown is complete.
            raise
        return True

    wait_until(deleted, seconds=_RELEASE_SECONDS, what=f"policy {policy_id} to be unused")


def reap(client: Runloop, is_orphan: Callable[[str], bool], living: Set[str | None]) -> None:
    """`living` has the marks of all devboxes. A kept one has no owner whose death would tell."""
    listing = client.network_policies.list(name=_PREFIX, limit=500)
    for view in list(every(listing, "network_policies")):
        mark, age = view.name.removeprefix(_PREFIX), time.time() - view.create_time_ms / 1000
        is_unused = mark != view.name and mark not in living
        if is_unused and (age > _CREATION_SECONDS or is_orphan(mark)):
            delete(client, view.id)


def as_option(client: Runloop, policy_id: str | None) -> bool | list[str]:
    """The value of `network` that allows no more than the policy does."""
    if not policy_id:
        return True
    egress = client.network_policies.retrieve(policy_id).egress
    ranges = [each.cidr for each in egress.allowed_cidrs or () if not each.ports]
    return egress.allow_all or [*(egress.allowed_hostnames or ()), *ranges] or False
