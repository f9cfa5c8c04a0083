"""Reports on runs and sweeps. They are built from the saved outputs alone."""
