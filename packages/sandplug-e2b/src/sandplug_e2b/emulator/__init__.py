"""E2B on loopback, for the real SDK: the API, and the agent that runs in each sandbox."""

from ._server import E2BEmulator

__all__ = ["E2BEmulator"]
