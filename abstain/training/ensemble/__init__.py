"""Training and scoring an ensemble over cross-validation folds."""
