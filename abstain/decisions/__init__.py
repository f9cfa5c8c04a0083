"""From a model's scores to an answer or a review, and what that costs. It needs no torch."""
