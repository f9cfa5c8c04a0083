"""A run from another model's scores, which are only calibrated. It needs no Lightning."""
