"""The table of results, and one module for each output format."""
