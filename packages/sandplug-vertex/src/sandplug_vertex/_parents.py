"""The engine and template that sandboxes share. Each is found, or else created once.

Their display names are a stored format. The service cannot create uniquely, so racers list
again: the oldest wins, and a loser deletes its own.
"""

from __future__ import annotations

import hashlib
import json
import logging
import re
import threading
from collections.abc import Callable
from typing import Any

from sandplug import ConfigError, ProviderError

from . import _names
from ._service import Service, state_of

logger = logging.getLogger("sandplug.vertex")

ENDED = frozenset({"deprovisioning", "terminated", "deleted"})
_ENGINE = {"display_name": "sandplug", "labels": {"sandplug": "1"}}
_CHILD = re.compile(r"sandplug-(shell|container|browser)-[0-9a-f]{16}")
_creating: dict[str, threading.Lock] = {}


def is_our_engine(engine: Any) -> bool:
    return all(getattr(engine, field) == value for field, value in _ENGINE.items())


def kind_of_child(resource: Any) -> str | None:
    """The kind of sandbox that a template or snapshot of ours is for. `None` if not ours."""
    ours = _CHILD.fullmatch(resource.display_name or "")
    return ours[1] if ours else None


def require_ours(resource: Any) -> None:
    is_engine = _names.parse(resource.name, "engine", "template", "snapshot").kind == "engine"
    if not (is_our_engine(resource) if is_engine else kind_of_child(resource)):
        raise ConfigError(f"Sandplug did not make {resource.name}, so it will not delete it.")


def child_name(kind: str, identity: bytes) -> str:
    return f"sandplug-{kind}-{hashlib.sha256(identity).hexdigest()[:16]}"


def find_engines(service: Service) -> list[Any]:
    """The given engine, or else all of ours, oldest first."""
    given = service.options.engine
    if not given:
        # The public `list` hides its pager.
        return list(filter(is_our_engine, service.every(service.engines._list_pager)))
    found = service.find(service.engines, given if "/" in given else f"reasoningEngines/{given}")
    if not found:
        raise ConfigError(
            f"There is no engine {given} in {service.account.project}, {service.account.location}."
            " Check project and location, or drop the option engine to have one created."
        )
    return [found.api_resource]


def ensure_engine(service: Service) -> str:
    engines = service.engines

    def create() -> Any:
        # The public `create` waits with no deadline.
        operation = service.call(engines._create, config=_ENGINE)
        return service.finish(operation, engines._get_agent_operation, "create an engine")

    key = f"{service.account.project} {service.account.location}"
    name: str = _ensure(service, engines, key, lambda: find_engines(service), create).name
    return name


def ensure_template(service: Service, engine: str, config: dict[str, Any]) -> str:
    templates = service.templates
    title = child_name(service.options.kind, json.dumps(config, sort_keys=True).encode())

    def find() -> list[Any]:
        return [
            each
            for each in service.children(templates, engine)
            if each.display_name == title and state_of(each) in ("active", "provisioning")
        ]

    def create() -> Any:
        unawaited = {**config, "wait_for_completion": False}
        operation = service.call(
            templates.create, name=engine, display_name=title, config=unawaited
        )
        get = templates.get_sandbox_environment_template_operation
        return service.finish(operation, get, "create a template")

    def is_active() -> bool:
        state = state_of(service.call(templates.get, name=name))
        if state not in ("active", "provisioning"):
            raise ProviderError(f"The template {name} is {state}.", retryable=False)
        return state == "active"

    template = _ensure(service, templates, f"{engine} {title}", find, create)
    name: str = template.name
    if state_of(template) != "active":
        service.until(is_active, "ready a template")
    return name


def _ensure(
    service: Service,
    module: Any,
    key: str,
    find: Callable[[], list[Any]],
    create: Callable[[], Any],
) -> Any:
    if found := find():
        return found[0]
    # The quota is ten engines a minute, which a pool's threads would use up together.
    lock = _creating.setdefault(key, threading.Lock())
    held = lock.acquire(timeout=service.options.start_timeout)
    try:
        if found := find():
            return found[0]
        made = create()
        logger.info("Created %s", made.name)
        oldest = [*find(), made][0]
    finally:
        if held:
            lock.release()
    if oldest.name != made.name:
        try:
            service.delete(module, made.name)
        except ProviderError as error:
            logger.warning("The spare %s is left: %s", made.name, error)
    return oldest
