"""The scikit-learn face: a classifier that abstains, and a scorer for it."""
