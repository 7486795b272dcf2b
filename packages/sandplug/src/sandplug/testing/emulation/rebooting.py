"""What a stop or a suspension does to an emulated sandbox."""

from __future__ import annotations

import time

from ..._local import snapshots
from ._machines import Machine, Machines

__all__ = ["reboot"]


def reboot(machines: Machines, machine: Machine) -> Machine:
    """Replace it by one with its files and `data`, but no processes and an empty /tmp. Blocks."""
    # A `local` snapshot holds only the home and /workspace.
    machine.sandbox.run('cp -a /var/tmp "$HOME/.var-tmp"', check=True)
    saved = machine.sandbox.snapshot()
    try:
        rebooted = machines.create(
            machine.id,
            ttl=max(machine.expires - time.time(), 1),
            env=machine.env,
            workdir=machine.sandbox.workdir,
            snapshot=saved,
            **machine.surroundings,
        )
    finally:
        snapshots.delete(saved)
    rebooted.data, rebooted.created = machine.data, machine.created
    machine.end()
    rebooted.sandbox.run('cp -a "$HOME/.var-tmp/." /var/tmp; rm -rf "$HOME/.var-tmp"')
    return rebooted
