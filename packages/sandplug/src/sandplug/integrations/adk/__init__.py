"""Adapters for Google's Agent Development Kit.

All three give each (app, user, session) a sandbox of its own, which lasts across turns and
processes. With the same provider and `namespace`, they share it. Given the uri of an existing
sandbox, they use that one for every session and never destroy it.
"""

from ._environment import SandplugEnvironment
from ._executor import SandplugCodeExecutor
from ._toolset import SandplugToolset

__all__ = ["SandplugCodeExecutor", "SandplugEnvironment", "SandplugToolset"]
