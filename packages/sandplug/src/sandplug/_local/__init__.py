"""The built-in providers: `local`, in Linux namespaces, and `host`, with no isolation."""
