"""LangSmith's sandboxes on loopback, for the real SDK to talk to. It needs the `emulator` extra."""

from ._server import LangSmithEmulator

__all__ = ["LangSmithEmulator"]
