"""Weights & Biases: its sessions, and the keys that it is given. wandb is imported on first use."""
