"""What a test can set, and every part of the emulator shares."""

from typing import Any

from sandplug.testing.emulation import Machine
from sandplug.testing.emulation.http import HttpEmulator

Json = dict[str, Any]


class Refusal(Exception):
    """`code` is an RPC's. Without one, the reply repeats the status, as the API and proxy do."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"code": code or status, "message": message}


class Service(HttpEmulator):
    """Attributes:
    page_size: Items in one page of a listing.
    quota: How many sandboxes may run at once.
    longest_ttl: The plan's limit.
    filesystem_snapshots: The team may take snapshots without memory.
    builds: How many templates were built.
    """

    page_size = 100
    quota = 100
    longest_ttl = 24 * 3600
    filesystem_snapshots = True
    builds = 0

    def living(self) -> list[Machine]:
        """The sandboxes, paused or running, without the machines that builds run in."""
        return [machine for machine in self.machines.living() if "body" in machine.data]
