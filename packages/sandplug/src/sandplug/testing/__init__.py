"""Tools for testing providers, and programs that use sandboxes."""
