"""The command line: one thin file a command, each with its slow imports inside `run`."""
