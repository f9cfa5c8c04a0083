"""Readers, preprocessing and splits, and the DataModules over them."""
