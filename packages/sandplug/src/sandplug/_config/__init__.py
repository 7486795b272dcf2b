"""Config strings, and the plugins that they name."""
