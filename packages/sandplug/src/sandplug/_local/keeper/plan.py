"""What the client asks the keeper to build."""

Mount = tuple[str, str, str]
"""A kind, a source and a target. Both engines build the sandbox's root from a list of these.

    ro, rw              a host path, bound read-only or writable
    share-ro, share-rw  the same, for a folder of the user's
    link                a symbolic link to the source
    tmpfs               memory, of at most `source` bytes
    proc, dev           a private /proc, and a /dev with only the harmless devices
"""

INNER_ID = 1000
HOSTNAME = "sandbox"
CRASH_SUFFIX = ".crash"
UNWRITABLE = "Cannot make the sandbox's folder"


class Refusal(Exception):
    """This machine cannot build the sandbox. The message says why."""


class Plan:
    folder: str
    folders: list[str]
    files: dict[str, bytes]
    record: bytes
    ttl: float
    owner: int | None
    env: dict[bytes, bytes]
    engine: str | None
    program: str
    mounts: list[Mount]
    user: int | None
    network: bool
    memory: int | None
    processes: int | None

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)
