"""All that makes providers behave alike: scripts, framing, chunking and replay."""
