"""The scikit-learn interface: a classifier that abstains, and a scorer for it."""
