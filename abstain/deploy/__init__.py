"""A finished run at work: load, predict, certify and export. It needs no Lightning."""
