"""The process that carries a sandbox's allowed connections, and nothing else.

With `main`, the sandbox's network namespace gets one link. It leads to a second namespace, which
holds only this process's listeners. Nothing is routed: each connection ends here, and a new one is
dialled from the host. When this process ends, so does that namespace, and the link with it.
`remote` serves a sandbox on another machine.

This package runs in an interpreter of its own, and imports nothing from the rest of sandplug.
"""
