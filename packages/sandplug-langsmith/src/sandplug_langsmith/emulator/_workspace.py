"""What the parts of the emulator share."""

from sandplug.testing.emulation.http import HttpEmulator


class Workspace(HttpEmulator):
    """The settings that a test may change.

    Attributes:
        page_size: The most that one page of a listing holds. A page may also be empty.
        unacknowledged_bytes: How much output a stream sends before it asks to be resumed.
        boots: `False` makes sandboxes fail to start.
        managed_hosts: If set, it replaces every sandbox's allow-list, as below the Enterprise plan.
        has_volumes: Whether volumes are enabled.
        most_sandboxes: The quota.
    """

    page_size = 100
    unacknowledged_bytes = 2**20
    boots = True
    managed_hosts: list[str] | None = None
    has_volumes = True
    most_sandboxes = 1000
