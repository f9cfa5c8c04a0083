"""The mathematics: surrogates, their calibration, and risks. Pure torch."""
