"""Sandboxes that are shared out: by key, or from a pool."""
