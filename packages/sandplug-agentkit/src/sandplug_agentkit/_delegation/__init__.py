"""Hands a whole task to the agent inside a sandbox."""
