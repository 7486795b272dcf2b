"""Daytona's v2 API on loopback, for the real SDK: HTTP and server-sent events."""

from ._server import DaytonaEmulator

__all__ = ["DaytonaEmulator"]
