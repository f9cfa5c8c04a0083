"""Surrogate losses, their calibration checks, and risk estimators, in plain PyTorch."""
