"""Vertex AI sandboxes on loopback, for Google's own SDK: `sandplug emulate vertex -- ...`."""

from ._emulator import VertexEmulator

__all__ = ["VertexEmulator"]
