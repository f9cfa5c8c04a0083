"""Labelled samples of two classes, from plain lists."""

import numpy as np

from abstain.decisions.predictions import Predictions
from abstain.decisions.sample import LabelledSample


def sample_of(target, answers, confidence, **columns):
    logits = np.eye(2, dtype=np.float32)[np.asarray(answers)]
    predictions = Predictions.from_logits(logits, np.asarray(confidence, float), **columns)
    return LabelledSample(predictions, np.asarray(target), np.arange(len(logits)))
