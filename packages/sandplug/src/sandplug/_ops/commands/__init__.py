"""Commands, background processes and shells."""
