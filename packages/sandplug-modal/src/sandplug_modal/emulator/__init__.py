"""Modal on loopback, for the real SDK: gRPC on the SDK's own protobufs."""

from ._server import ModalEmulator

__all__ = ["ModalEmulator"]
