"""A reason for each decision: why it was made, and which inputs pushed it either way."""
