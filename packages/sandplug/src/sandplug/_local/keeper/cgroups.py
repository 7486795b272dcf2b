"""Bounds a whole sandbox's CPU and memory with control groups.

They are made below the keeper's own, so limits that hold for the caller still hold. Folders are
kept as descriptors, because the keeper may lose sight of /sys.
"""

import os
import time

_ROOT = "/sys/fs/cgroup"
_PREFIX = "sandplug-"
_PERIOD = 100_000


class Group:
    """Attributes: `bounds` names the controllers that took their limit, and `trouble` why not."""

    def __init__(self, name: str, cpu: float | None, memory: int | None, delegated: bool) -> None:
        self.bounds: set[str] = set()
        self.trouble = ""
        self.events: int | None = None
        self._name = _PREFIX + name
        self._parents: dict[str, int] = {}
        for controller, amount in (("cpu", cpu), ("memory", memory)):
            try:
                if amount:
                    self._bound(controller, amount, delegated)
                    self.bounds.add(controller)
            except OSError as error:
                self.trouble = self.trouble or f"{error.filename}: {error.strerror}"

    def enter(self) -> None:
        """Move this process in, and close what would let it leave."""
        while self._parents:
            parent = self._parents.popitem()[1]
            _write(f"{self._name}/cgroup.procs", 0, parent)
            os.close(parent)

    def remove(self) -> None:
        for parent in self._parents.values():
            _remove(self._name, parent)

    def _bound(self, controller: str, amount: float, delegated: bool) -> None:
        home, is_unified = _own_group(controller)
        if is_unified:
            _hand_down(home, controller, delegated)
        folder = f"{home}/{self._name}"
        if home not in self._parents:
            _remove_abandoned(home)
            os.mkdir(folder)
            self._parents[home] = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
        if controller == "cpu":
            quota = max(round(amount * _PERIOD), 1000)
            if is_unified:
                _write(f"{folder}/cpu.max", f"{quota} {_PERIOD}")
            else:
                _write(f"{folder}/cpu.cfs_period_us", _PERIOD)
                _write(f"{folder}/cpu.cfs_quota_us", quota)
            return
        if is_unified:
            limit, swap, most_swap, events = "max", "swap.max", 0, "events"
        else:  # Its second limit is on memory and swap together.
            limit, swap, most_swap = "limit_in_bytes", "memsw.limit_in_bytes", int(amount)
            events = "oom_control"
        _write(f"{folder}/memory.{limit}", int(amount))
        if os.path.exists(f"{folder}/memory.{swap}"):
            _write(f"{folder}/memory.{swap}", most_swap)
        self.events = os.open(f"{folder}/memory.{events}", os.O_RDONLY)


def kills(events: int | None) -> int:
    """How many processes the memory limit has killed so far."""
    words = [] if events is None else os.pread(events, 4096, 0).split()
    return int(words[words.index(b"oom_kill") + 1]) if b"oom_kill" in words else 0


def _own_group(controller: str) -> tuple[str, bool]:
    """Its folder, and whether that is of version 2."""
    with open("/proc/self/cgroup") as table:
        rows = [line.rstrip("\n").split(":", 2) for line in table]
    for _, controllers, path in rows:
        if controller in controllers.split(","):
            return f"{_ROOT}/{controllers}{path}", False
    path = next((path for number, _, path in rows if number == "0"), "/")
    return _ROOT + path.removesuffix(f"/{_PREFIX}keeper"), True


def _hand_down(home: str, controller: str, delegated: bool) -> None:
    """In version 2, only a group without processes of its own can limit its children."""
    if delegated:
        os.makedirs(f"{home}/{_PREFIX}keeper", exist_ok=True)
        with open(f"{home}/cgroup.procs") as members:
            for pid in members.read().split():
                _write(f"{home}/{_PREFIX}keeper/cgroup.procs", pid)
        _write(f"{home}/cgroup.subtree_control", f"+{controller}")
    with open(f"{home}/cgroup.subtree_control") as enabled:
        if controller not in enabled.read().split():
            raise OSError(0, f"its {controller} controller is not delegated", home)


def _remove_abandoned(home: str) -> None:
    """Those of keepers that were killed. The kernel refuses to remove one that has processes."""
    for name in os.listdir(home):
        try:
            if name.startswith(_PREFIX) and time.time() - os.stat(f"{home}/{name}").st_mtime > 3600:
                _remove(f"{home}/{name}", None)
        except FileNotFoundError:
            continue


def _remove(path: str, parent: int | None) -> None:
    try:
        os.rmdir(path, dir_fd=parent)
    except OSError:
        return


def _write(path: str, value: object, parent: int | None = None) -> None:
    file = os.open(path, os.O_WRONLY, dir_fd=parent)
    try:
        os.write(file, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(file)
