"""Runloop on loopback, for the real SDK to talk to. It needs the `emulator` extra."""

from ._server import RunloopEmulator

__all__ = ["RunloopEmulator"]
