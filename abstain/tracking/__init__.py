"""Logging runs and sweeps to Weights & Biases (W&B). wandb is imported on first use."""
