"""Sweeps: a grid becomes trials, executors run them as jobs, and results.csv lists the outcomes."""
