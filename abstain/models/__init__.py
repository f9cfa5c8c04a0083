"""Backbones, and the predictor and rejector heads. Pure torch."""
