"""Container images for `local`: pulled or built with no daemon, and cached layer by layer."""
