"""Runs one coroutine either blocking or under anyio."""
