"""What a test can set or look at, and every part of the emulator shares."""

from sandplug.testing.emulation import Machine
from sandplug.testing.emulation.http import HttpEmulator

from ._wire import Json


class Service(HttpEmulator):
    """Attributes:
    page_size: Items in one page of a listing.
    lag_seconds: How long a creation or a deletion takes to show in listings, or to free an image.
    boot_seconds: How long a new sandbox takes to start. Creation does not wait for it.
    boot_error: If set, new sandboxes fail to start with this reason.
    quota: How many sandboxes may exist at once.
    longest_ttl: A longer timeout is cut to this, without a word.
    forks_keep_labels: Daytona does not say whether a fork starts with its parent's labels.
    builds: How many Dockerfiles were built, and not found in the cache.
    made: Every sandbox so far, oldest first.
    secrets: The project's secrets by name, with their values.
    """

    def __init__(self) -> None:
        super().__init__()
        self.page_size = 100
        self.lag_seconds = 0.5
        self.boot_seconds = 0.0
        self.boot_error: str | None = None
        self.quota = 100
        self.longest_ttl = 30 * 86400
        self.forks_keep_labels = True
        self.builds = 0
        self.made: list[Machine] = []
        self.secrets: dict[str, Json] = {}
