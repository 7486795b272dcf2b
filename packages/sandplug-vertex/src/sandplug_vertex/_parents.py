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


def find_engines(service: Service, *, foreign: bool = False) -> list[Any]:
    """The given engine, or else all of ours, oldest first. With `foreign`, other people's too."""
    given = service.options.engine
    if not given:
        # The public `list` hides its pager.
        engines = service.every(service.engines._list_pager)
        return engines if foreign else list(filter(is_our_engine, engines))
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


def find_templates(service: Service, engine: str) -> list[Any]:
    """Those that have not ended. A listing may leave display names out, which tell ours."""
    listed = [t for t in service.children(service.templates, engine) if state_of(t) not in ENDED]
    named = (t if t.display_name else service.find(service.templates, t.name) for t in listed)
    return list(filter(None, named))


def template_title(kind: str, config: dict[str, Any]) -> str:
    return child_name(kind, json.dumps(config, sort_keys=True).encode())


def reap_templates(service: Service, spared_title: str | None) -> None:
    """Delete our templates that nothing uses, since each keeps a billed pool."""
    for engine in find_engines(service):
        sandboxes = service.children(service.sandboxes, engine.name)
        living = [each for each in sandboxes if state_of(each) not in ENDED]
        # A snapshot, and a sandbox restored from one, may need a template that they do not name.
        restored = any(each.sandbox_environment_snapshot for each in living)
        if restored or service.children(service.snapshots, engine.name):
            logger.info("The templates of %s stay, for the sake of its snapshots.", engine.name)
            continue
        used = {each.sandbox_environment_template for each in living}
        for template in filter(kind_of_child, find_templates(service, engine.name)):
            is_idle = template.name not in used and state_of(template) != "provisioning"
            if is_idle and template.display_name != spared_title:
                service.delete(service.templates, template.name)
                logger.info("Deleted %s", template.name)


def ensure_template(service: Service, engine: str, config: dict[str, Any]) -> str:
    templates, title = service.templates, template_title(service.options.kind, config)

    def find() -> list[Any]:
        return [
            each
            for each in find_templates(service, engine)
            if each.display_name == title and state_of(each) in ("active", "provisioning")
        ]

    def create() -> Any:
        unawaited = {**config, "wait_for_completion": False}
        operation = service.call(
            templates.create, name=engine, display_name=title, config=unawaited
        )
        get = templates.get_sandbox_environment_template_operation
        # The operation may stay pending for minutes after the template has become active.
        return service.finish(operation, get, "create a template", sooner=first_active)

    def first_active() -> Any:
        return next((each for each in find() if state_of(each) == "active"), None)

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
