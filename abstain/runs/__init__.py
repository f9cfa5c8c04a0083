"""The folders of runs and sweeps: their files, their formats, and reading those of old releases."""
