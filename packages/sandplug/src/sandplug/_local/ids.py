"""Which of the host's users stand behind a sandbox's."""

from __future__ import annotations

import os
import secrets
import shutil

from .keeper.plan import IdMap, Refusal

_COUNT = 65536
# No account uses these. The second of each pair is for containers, which have only 65536 ids.
_OWN_USERS = (range(0x7800_0000, 0x7F00_0000), range(60_578, 61_184))
_IMAGE_USERS = (range(0x7F00_0000, 0x7F00_0000 + _COUNT), range(60_577, 60_578))


def unused_user() -> int:
    """Root runs each sandbox that has one user as a user of its own."""
    return secrets.choice(_first_mapped(_OWN_USERS))


def id_map() -> IdMap:
    """For sandboxes with a root user. It is the same for all, so that they can share layers."""
    uid, gid = os.geteuid(), os.getegid()
    if not uid:
        users = _first_mapped(_IMAGE_USERS)
        return [(0, users[0], len(users))], [(0, users[0], len(users))], ""
    program = shutil.which("newuidmap")
    first_uid, first_gid = _subordinate("/etc/subuid"), _subordinate("/etc/subgid")
    if not (program and first_uid and first_gid):
        return [(0, uid, 1)], [(0, gid, 1)], ""
    return (
        [(0, uid, 1), (1, first_uid, _COUNT - 1)],
        [(0, gid, 1), (1, first_gid, _COUNT - 1)],
        os.path.dirname(os.path.abspath(program)),
    )


def is_single(ids: IdMap) -> bool:
    return ids[0][-1][2] == 1


def outer_root(ids: IdMap) -> int | None:
    """The host's uid for the sandbox's root, unless that is the caller."""
    return None if os.geteuid() else ids[0][0][1]


def _first_mapped(choices: tuple[range, ...]) -> range:
    with open("/proc/self/uid_map") as table:
        ranges = [
            range(int(first), int(first) + int(count)) for first, _, count in map(str.split, table)
        ]
    for candidates in choices:
        if any(candidates[0] in mapped and candidates[-1] in mapped for mapped in ranges):
            return candidates
    raise Refusal("this container has no unprivileged user to run the sandbox as")


def _subordinate(path: str) -> int | None:
    import pwd

    try:
        names = (pwd.getpwuid(os.geteuid()).pw_name, str(os.geteuid()))
        with open(path, errors="replace") as table:
            rows = [line.strip().split(":") for line in table]
    except (KeyError, OSError):
        return None
    for name, *numbers in rows:
        is_range = len(numbers) == 2 and all(map(str.isdecimal, numbers))
        if name in names and is_range and int(numbers[1]) >= _COUNT - 1:
            return int(numbers[0])
    return None
