"""Watching batches of new rows for drift and for broken promises."""
