"""One table of results, and a file for each format that it is written in."""
