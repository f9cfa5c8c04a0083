"""Metrics for abstention: pure functions, and thin torchmetrics classes over them."""
