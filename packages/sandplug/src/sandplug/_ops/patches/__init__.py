"""Applying patches to several files at once."""
