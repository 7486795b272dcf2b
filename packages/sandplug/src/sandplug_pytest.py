"""sandplug's pytest plugin.

pytest loads it for every run, so it lives outside the package and imports that only when a test
asks for a sandbox.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from sandplug import Sandbox


@pytest.fixture
def sandplug_spec() -> str:
    """The config string of `sandplug_sandbox`: `$SANDPLUG_SANDBOX`, or else `local`."""
    return os.environ.get("SANDPLUG_SANDBOX", "").strip() or "local"


@pytest.fixture
def sandplug_sandbox(sandplug_spec: str) -> Iterator[Sandbox]:
    """A new sandbox, which is destroyed after the test."""
    from sandplug import create_sandbox

    with create_sandbox(sandplug_spec) as sandbox:
        yield sandbox
