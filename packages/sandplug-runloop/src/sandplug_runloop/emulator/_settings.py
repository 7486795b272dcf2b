"""What the parts of the emulator share."""

from sandplug.testing.emulation.http import HttpEmulator


class Settings(HttpEmulator):
    """What a test may change.

    Attributes:
        page_size: The most that one page of a listing holds.
        longest_hold: Seconds for which a request waits for a command to end.
        output_bytes: Longer output loses its start, unless it is streamed.
        boots: `False` makes new devboxes fail.
        has_sudo: Whether the image lets Runloop's account make folders as root.
        most_devboxes: The quota.
    """

    page_size = 5000
    longest_hold = 25.0
    output_bytes = 512 * 1024
    boots = True
    has_sudo = True
    most_devboxes = 1000
