"""Volumes, which are made on first use and stay."""

from sandplug import ProviderError, SandboxGoneError, UnsupportedError
from sandplug.provider import wait_until

from ._api import Api, status_of

_PASSING = ("pending", "creating", "provisioning", "cloning")


def ensure(api: Api, name: str, size: int) -> None:
    def ready() -> bool:
        try:
            view = api.call("GET", "volumes", name, expect="name")
        except SandboxGoneError:
            _create(api, name, size)
            return False
        if view.get("status") in ("failed", "deleting"):
            raise ProviderError(f"Volume {name} is {view['status']}: {view.get('status_message')}")
        return view.get("status") not in _PASSING

    wait_until(ready, seconds=300, what=f"volume {name}")


def _create(api: Api, name: str, size: int) -> None:
    try:
        api.call("POST", "volumes", json={"name": name, "size_bytes": size})
    except SandboxGoneError as error:
        raise UnsupportedError("This workspace has no volumes. Ask LangSmith for them.") from error
    except ProviderError as error:
        if status_of(error) != 409:  # Someone else has just made it.
            raise
