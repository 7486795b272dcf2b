"""What a test can set, and every part of the emulator reads."""

from typing import Any

from sandplug.testing.emulation import Emulator

Fields = dict[str, Any]


class Service(Emulator):
    """Attributes:
    page_size: Sandboxes in one page of a listing.
    boot_seconds: How long a new sandbox answers commands with "not found".
    builder_version: The workspace's image builder. A client asks for it only once.
    quota: How many sandboxes may run at once.
    builds: How many Dockerfiles were built, and not found in the cache.
    """

    page_size = 50
    boot_seconds = 0.0
    builder_version = "2025.06"
    quota = 1000
    builds = 0
