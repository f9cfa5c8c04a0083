"""Finished runs judged further, with no training: post-hoc scores, shift and deep ensembles."""
