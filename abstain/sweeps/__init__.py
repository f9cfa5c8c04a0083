"""Grid → trials → jobs → executors → results.csv."""
