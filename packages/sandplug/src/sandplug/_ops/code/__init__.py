"""Interpreters and skills."""
