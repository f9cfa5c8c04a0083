"""Runs from answers: one language model, or a chain of them, judged by signals."""
