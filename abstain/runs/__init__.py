"""The run folder: its one writer, its one reader, and its format."""
