"""The two small processes that stand behind each `local` or `host` sandbox.

The keeper stays on the host. It owns the sandbox's folder, ends the sandbox at its TTL or with its
owner, and kills commands. The spawner, its child, has joined the sandbox's namespaces and starts
each command, which is why a call costs one process start.

This package runs in an interpreter of its own and uses only the standard library. What it imports
is paid for on every create, and all of it is imported before the spawner loses sight of the host.
"""
