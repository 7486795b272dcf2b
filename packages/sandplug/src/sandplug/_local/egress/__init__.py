"""Allowed hosts and hidden variables."""

from .launching import Gateway
from .shipping import RemoteGateway

__all__ = ["Gateway", "RemoteGateway", "denied_hosts", "stop"]

denied_hosts, stop = Gateway.denied_hosts, Gateway.stop
