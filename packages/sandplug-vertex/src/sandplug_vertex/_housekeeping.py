"""Lists and deletes what outlives sandboxes: our templates, snapshots and engine."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from sandplug import ConfigError, SandboxBusyError

from . import _names, _parents
from ._options import VertexOptions
from ._provider import VertexProvider
from ._service import Service, seconds, state_of


@dataclass(frozen=True)
class Resource:
    """Something in a project. `kind` is `sandbox`, `snapshot`, `template` or `engine`."""

    kind: str
    name: str
    display_name: str
    created: float | None


def list_resources(*, foreign: bool = False, **options: Any) -> list[Resource]:
    """What sandplug made in a project and region, in an order in which it can be deleted.

    Args:
        foreign: List all sandboxes, snapshots and templates instead, whoever made them. They are
            those of every engine, unless `engine` names one.
        **options: The provider's, such as `project`, `location`, `engine` and `credentials`.
    """
    with contextlib.closing(_provider(options)) as provider:
        service, found = provider.service(), []
        for engine in _parents.find_engines(service, foreign=foreign):
            for kind in ("sandbox", "snapshot", "template"):
                children = _contents(service, kind, engine.name)
                chosen = children if foreign else filter(_parents.kind_of_child, children)
                found += [_resource(kind, each) for each in chosen]
            if _parents.is_our_engine(engine) and not foreign:
                found.append(_resource("engine", engine))
        return found


def delete_resource(name: str, *, foreign: bool = False, **options: Any) -> None:
    """Delete one thing that sandplug made. One that is gone is no error.

    Args:
        name: A full name, as `list_resources` gives it.
        foreign: Also delete a sandbox, or a snapshot or template that sandplug did not make.

    Raises:
        ConfigError: Sandplug did not make it.
        SandboxBusyError: It is a template that a sandbox uses, or an engine that is not empty.
    """
    place = _names.parse(name, "template", "snapshot", "engine", *(["sandbox"] if foreign else []))
    with contextlib.closing(_provider(options)) as provider:
        service = provider.service(place)
        module = _module(service, place.kind)
        found = service.find(module, name)
        if found and place.kind == "engine":
            _delete_engine(service, found.api_resource)
        elif found and not _has_ended(found):
            if not foreign:
                _parents.require_ours(found)
            if place.kind == "template":
                _await_unused(service, found.name, place.engine)
            service.remove(module, name)


def _delete_engine(service: Service, engine: Any) -> None:
    _parents.require_ours(engine)
    for kind in _names.COLLECTIONS:
        _require_unused(engine.name, _contents(service, kind, engine.name))
    # Without force, the records of what has ended would keep it.
    service.remove(service.engines, engine.name, force=True)


def _await_unused(service: Service, template: str, engine: str) -> None:
    """A sandbox that was just destroyed holds on to its template for a while."""

    def is_free() -> bool:
        sandboxes = service.children(service.sandboxes, engine)
        users = [each for each in sandboxes if each.sandbox_environment_template == template]
        _require_unused(template, [each for each in users if not _has_ended(each)])
        return all(state_of(each) != "deprovisioning" for each in users)

    service.until(is_free, "delete the template's last sandbox")


def _require_unused(name: str, users: list[Any]) -> None:
    if users:
        raise SandboxBusyError(f"{name} is in use. First delete {users[0].name}.")


def _provider(values: dict[str, Any]) -> VertexProvider:
    try:
        return VertexProvider(VertexOptions.model_validate(values))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
    raise ConfigError(f"Bad option {problem['loc'][0]!r} for vertex: {problem['msg']}.")


def _module(service: Service, kind: str) -> Any:
    return service.sandboxes if kind == "sandbox" else getattr(service, f"{kind}s")


def _contents(service: Service, kind: str, engine: str) -> list[Any]:
    if kind == "template":
        return _parents.find_templates(service, engine)
    listed = service.children(_module(service, kind), engine)
    return [each for each in listed if not _has_ended(each)]


def _has_ended(resource: Any) -> bool:
    return hasattr(resource, "state") and state_of(resource) in _parents.ENDED


def _resource(kind: str, found: Any) -> Resource:
    return Resource(kind, found.name, found.display_name or "", seconds(found.create_time))
