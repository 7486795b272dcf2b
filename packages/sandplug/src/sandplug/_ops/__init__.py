"""The operations, each written once as a coroutine over a `Runtime`."""
