"""Resource names. They become hosts and paths, so only well-formed ones pass."""

from __future__ import annotations

import re
from typing import NamedTuple

from sandplug import ConfigError

PROJECT = r"[a-z0-9][a-z0-9.:-]*"
REGION = r"[a-z]+(?:-[a-z0-9]+)*"
ID = r"[A-Za-z0-9][A-Za-z0-9_-]*"
COLLECTIONS = {
    "sandbox": "sandboxEnvironments",
    "template": "sandboxEnvironmentTemplates",
    "snapshot": "sandboxEnvironmentSnapshots",
}
_KINDS = {None: "engine"} | {collection: kind for kind, collection in COLLECTIONS.items()}
_NAME = re.compile(
    rf"(projects/({PROJECT})/locations/({REGION})/reasoningEngines/{ID})"
    rf"(?:/({'|'.join(COLLECTIONS.values())})/{ID})?"
)
_SHORT = re.compile(rf"(reasoningEngines/{ID}/)?(?:({'|'.join(COLLECTIONS.values())})/{ID}|\d+)")


class Name(NamedTuple):
    """The service gives `project` as a number, even where it was asked with an id."""

    kind: str
    engine: str
    project: str
    location: str


def is_short(name: str, kind: str) -> bool:
    """Whether it is the end of a full name: from `reasoningEngines`, the collection or the id."""
    found = _SHORT.fullmatch(name) if isinstance(name, str) else None
    if found and not found[2]:
        return not found[1]
    return bool(found and found[2] == COLLECTIONS[kind])


def parse(name: str, *kinds: str) -> Name:
    """Raise `ConfigError` unless this is the full name of one of these kinds of resource."""
    found = _NAME.fullmatch(name) if isinstance(name, str) else None
    if found and _KINDS[found[4]] in kinds:
        return Name(_KINDS[found[4]], found[1], found[2], found[3])
    child = f"/{COLLECTIONS[kinds[0]]}/ID" if kinds[0] in COLLECTIONS else ""
    raise ConfigError(
        f"{name!r} names no {' or '.join(kinds)} of Vertex AI: expected a full name, such as "
        f"projects/PROJECT/locations/REGION/reasoningEngines/ENGINE{child}."
    )
