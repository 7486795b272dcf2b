"""Allowed hosts and hidden variables, for a sandbox whose network namespace is on this machine."""

from .launching import Gateway

__all__ = ["Gateway", "denied_hosts", "stop"]

denied_hosts, stop = Gateway.denied_hosts, Gateway.stop
