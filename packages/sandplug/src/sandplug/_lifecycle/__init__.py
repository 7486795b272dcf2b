"""Opening sandboxes, and making sure that each one ends."""
