"""Readers, preprocessing and splits, and the DataModules over them."""

# How data is read and split. A run keeps the revision that it began with; release 0.1.0 had 1.
REVISION = 4
