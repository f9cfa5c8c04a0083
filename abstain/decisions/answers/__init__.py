"""Judging the answers of other models by their signals, and choosing which model to ask next."""
