"""Finds and kills the processes of one command, by the rules of `process_tree.sh`.

That script cannot serve here. Inside the sandbox it would need free processes, memory and tools,
which a runaway command takes away. On the host, a process could name itself so as to forge a line
of the table that the script reads, and have another's process killed.
"""

import os
import signal
import time


def kill_family(leader: int, marker: bytes | None, *, spare_leader: bool = False) -> None:
    """Kill the leader, those with the marker, and their descendants and sessions.

    They are frozen until no new one turns up, so that none can fork its way out.
    """
    found: set[int] = set()
    for _ in range(100):
        fresh = _family(leader, marker, found) - found - ({leader} if spare_leader else set())
        if not fresh:
            break
        found |= fresh
        for pid in fresh:
            _signal(pid, signal.SIGSTOP)
    for pid in found:
        _signal(pid, signal.SIGKILL)
    if not spare_leader:
        _signal(-leader, signal.SIGKILL)  # All that can be done where there is no /proc.
    give_up = time.monotonic() + 2
    while any(map(_lineage, found)) and time.monotonic() < give_up:
        time.sleep(0.002)


def _family(leader: int, marker: bytes | None, known: set[int]) -> set[int]:
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    pids = [int(name) for name in names if name.isdigit()]
    living = {pid: lineage for pid in pids if (lineage := _lineage(pid))}
    family = {leader, *known}
    if marker:
        started = _started(leader)
        family.update(
            pid for pid in living if living[pid][2] >= started and marker in _read(pid, "environ")
        )
    while joining := {
        pid
        for pid, (parent, session, _) in living.items()
        if pid not in family and (parent in family or session in family)
    }:
        family |= joining
    return family & living.keys()


def _started(pid: int) -> int:
    lineage = _lineage(pid)
    return lineage[2] if lineage else 0


def _lineage(pid: int) -> tuple[int, int, int] | None:
    """A living process's parent, session and start time."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    # A process whose first thread has ended shows as a zombie while the others run.
    if not fields or (fields[0] in b"ZX" and fields[17] in (b"0", b"1")):
        return None
    return int(fields[1]), int(fields[3]), int(fields[19])


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _signal(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return
