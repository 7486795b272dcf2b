"""Copying files and trees in and out."""
