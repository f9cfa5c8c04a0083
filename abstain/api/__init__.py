"""The commands as Python functions, which also take live objects."""
