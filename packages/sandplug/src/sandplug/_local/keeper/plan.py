"""What the client asks the keeper to build."""

Mount = tuple[str, str, str]
"""A kind, a source and a target. Every engine builds the sandbox's root from a list of these.

    ro, rw              a host path, bound read-only or writable
    share-ro, share-rw  the same, for a folder of the user's
    volume-rw           the same, for a volume
    text                a file that holds the source; not for bubblewrap
    link                a symbolic link to the source
    tmpfs               memory, of at most `source` bytes
    proc, dev           a private /proc, and a /dev with only the harmless devices
"""

IdMap = tuple[list[tuple[int, int, int]], list[tuple[int, int, int]], str]
"""Ranges of uids and of gids, each as inside, outside and count, and any newuidmap's folder."""

Overlay = tuple[list[str], str, str]
"""The layers from the top down, the writable layer, and overlayfs's work folder."""

NATIVE = "namespaces"
"""The engine that needs no program, for sandboxes that have a root user."""

NAMED_SOURCE = "SANDPLUG.named"
BAD_OPTION = "The sandbox cannot start: "
NO_CGROUP = "cpu needs a control group, and this machine gives none"
NO_RANGE = (
    "this machine gives the sandbox only one uid. Use user=root, or install newuidmap (the package "
    "uidmap) and add a range of 65536 for yourself to /etc/subuid and /etc/subgid"
)
INNER_ID = 1000
HOSTNAME = "sandbox"
CRASH_SUFFIX = ".crash"
UNWRITABLE = "Cannot make the sandbox's folder"


class Refusal(Exception):
    """This machine cannot build the sandbox. The message says why."""


class Plan:
    folder: str
    folders: dict[str, int]
    files: dict[str, bytes]
    record: bytes
    ttl: float
    owner: int | None
    parent: int | None
    """The owner, or its factory, which ends with it."""
    env: dict[bytes, bytes]
    engine: str | None
    program: str
    mounts: list[Mount]
    user: int | None
    network: bool
    memory: int | None
    processes: int | None
    cpu: float | None = None
    delegated = False
    """systemd has given the keeper a control group of its own."""
    syscall_filter = b""
    ids: IdMap | None = None
    overlay: Overlay | None = None
    seed: str | None = None
    """A snapshot, or another sandbox's writable layer, to copy into this one's."""
    run_as = b"0"
    workdir = "/"
    given: tuple[str, ...] = ()
    """Folders that become `run_as`'s."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)
