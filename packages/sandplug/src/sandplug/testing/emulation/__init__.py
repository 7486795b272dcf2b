"""What every provider's emulator shares: sandboxes, processes, faults and serving.

An emulator is a loopback server that the vendor's real SDK talks to. It runs commands for real,
in `local` sandboxes. HTTP emulators start from `sandplug.testing.emulation.http`.
"""

from ._emulator import Emulator
from ._faults import Fault, Faults
from ._gates import open_gate
from ._images import can_pull
from ._machines import Machine, Machines
from ._processes import Chunk, MachineProcess

__all__ = [
    "Chunk",
    "Emulator",
    "Fault",
    "Faults",
    "Machine",
    "MachineProcess",
    "Machines",
    "can_pull",
    "open_gate",
]
