"""The scorer of a run from answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from abstain.config.answers import ModelColumns
from abstain.decisions.answers.chain import NO_MODEL, Chain, Route
from abstain.decisions.answers.replies import Replies
from abstain.decisions.predictions import Predictions
from abstain.runs.records import AnswersRecord
from abstain.runs.writer import dump_arrays
from abstain.tables.checksums import fingerprints
from abstain.tables.parser import LARGEST
from abstain.tables.replies import signal_names
from abstain.tables.score_format import NO_SCORE

PAID = "paid"


@dataclass(frozen=True)
class AnswersScorer:
    """Gives the chance that the answer with which a case ends is right.

    To all that follows, a case has two classes, `GRADES`, and its answer is always the first:
    passing an answer on is claiming that it is right.
    """

    record: AnswersRecord
    chain: Chain

    method_name = "answers"
    confidence_follows_fee = False

    @classmethod
    def of(cls, record: AnswersRecord, arrays: Mapping[str, np.ndarray]) -> Self:
        signal_counts = [len(signal_names(model)) for model in record.models]
        return cls(record, Chain.from_arrays(arrays, signal_counts, record.has_target))

    @property
    def models(self) -> list[ModelColumns]:
        return self.record.models

    def score(self, inputs: Sequence[Replies]) -> Predictions:
        return self.score_route(inputs, self.chain.route(inputs))

    def score_route(self, replies: Sequence[Replies], route: Route) -> Predictions:
        """Return the predictions. A case that is waiting, or has no answer, is unfamiliar."""
        log_probabilities = np.stack([np.log(route.chance), np.log1p(-route.chance)], axis=1)
        passed_on = np.zeros(len(route.chance), np.int64)
        return Predictions(
            log_probabilities,
            passed_on,
            confidence=log_probabilities[:, 0],
            unfamiliar=route.waiting | (route.model == NO_MODEL),
            log_probabilities=log_probabilities,
            features=self._features(replies, route),
            given_answer=passed_on,
            fees=route.paid if self.record.is_chain else None,
        )

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def weights(self) -> bytes:
        return dump_arrays(self.chain.to_arrays())

    def _features(self, replies: Sequence[Replies], route: Route) -> np.ndarray:
        """Return what the monitor watches, in the order of `feature_names`.

        A model that a case has not used has gaps, so that an audited row looks like any other.
        """
        blocks = [
            np.where((route.depth > stage)[:, None], reply.signals, np.nan)
            for stage, reply in enumerate(replies)
        ]
        if self.record.is_chain:
            blocks.append(route.paid[:, None])
        return as_features(np.concatenate(blocks, axis=1))


def feature_names(record: AnswersRecord) -> list[str]:
    signals = [name for model in record.models for name in signal_names(model)]
    return [*signals, PAID] if record.is_chain else signals


def as_features(signals: np.ndarray) -> np.ndarray:
    """Return finite float32 numbers, with `NO_SCORE` for a gap."""
    return np.where(np.isnan(signals), NO_SCORE, signals.clip(-LARGEST, LARGEST)).astype(np.float32)


def reply_hashes(replies: Sequence[Replies]) -> np.ndarray:
    """Return a hash of each case's answers and signals."""
    signals = as_features(np.concatenate([reply.signals for reply in replies], axis=1))
    return fingerprints(signals) ^ fingerprints(np.stack([x.key for x in replies], axis=1))
