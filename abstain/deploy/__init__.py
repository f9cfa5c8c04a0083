"""A finished model at work: predicting, testing, certifying, monitoring and updating."""
