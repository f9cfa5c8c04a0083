"""The command line. Each command parses its flags, calls its function in `api`, and prints."""
