"""Allowed hosts and hidden variables, for a sandbox whose network namespace is on this machine."""

from .launching import Gateway, denied_hosts, stop

__all__ = ["Gateway", "denied_hosts", "stop"]
