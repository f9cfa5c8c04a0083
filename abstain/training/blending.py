"""Completing an ensemble once its networks have trained: its other members, and their weights."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor
from tqdm import tqdm

from abstain.data.module import DataModule
from abstain.ensembles.blend import Blend
from abstain.ensembles.members import FoldRows, Member
from abstain.losses.baselines import Chow
from abstain.losses.confidence import top_gap
from abstain.losses.deferral import tuning
from abstain.losses.risks import with_true_gradient
from abstain.losses.rule import best_guess
from abstain.losses.scorecard import Scorecard
from abstain.metrics.samples import NetworkOutputs
from abstain.runs.records import BlendRecord
from abstain.runtime.messages import shows_bars
from abstain.training.scorecard import choose_candidate
from abstain.training.setup import Setup

_ROWS_AT_ONCE = 1024
_MAX_VALUES = 2**22  # the weights are fitted on a thinned sample of at most this many outputs
_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"


@torch.no_grad()
def complete_blend(setup: Setup) -> NetworkOutputs:
    """Fit the other members, the weights and the method's rule. Return out-of-fold outputs."""
    data = setup.data
    corpus = data.corpus
    surrogate = setup.model.surrogate
    blend = cast(Blend, setup.model.float().cpu().eval().network)
    record = cast(BlendRecord, setup.model.record.scorer)
    folds = [(fold.train, fold.val) for fold in corpus.folds]
    fold_rows = FoldRows(
        data.inputs_of, data.training_targets, corpus.targets, folds, corpus.ngrams, data.batch_seed
    )
    watch = partial(_with_progress, shown=setup.trainer["enable_progress_bar"])
    rows, by_member = blend.fit_members(fold_rows, watch)

    if isinstance(surrogate, Scorecard):
        assert setup.regressions is not None
        by_member = choose_candidate(blend, surrogate, data, setup.regressions, by_member)
        scores, rejector, _ = blend.combine(by_member)
        return NetworkOutputs(scores, rejector, corpus.targets[rows], rows)

    step = math.ceil(by_member.numel() / _MAX_VALUES)
    target = corpus.targets[rows[::step]]
    risk = with_true_gradient(setup.risk)
    blend.fit_weights(
        by_member[::step],
        loss=lambda scores, rejector: risk(partial(surrogate, scores, rejector), target),
        keep_networks=setup.plan.rejector is not None,
        # Networks and forests alone are too few members to overfit the weights.
        regularised=any((record.boosting, record.linear, record.kernel, record.discriminant)),
    )
    scores, rejector, _ = blend.combine(by_member[::step])
    if isinstance(surrogate, Chow) and not corpus.estimated:
        target = _with_a_mistake(scores, target)
    tuning(surrogate, corpus.expert_on(rows[::step]))(scores, rejector, target, setup.risk)

    scores, rejector, _ = blend.combine(by_member)
    return NetworkOutputs(scores, rejector, corpus.targets[rows], rows)


@torch.no_grad()
def blend_test_outputs(blend: Blend, data: DataModule) -> NetworkOutputs:
    """Run a completed blend on the test rows."""
    rows = data.corpus.splits.test
    batches = [blend(_with_ngrams(data, batch)) for batch in rows.split(_ROWS_AT_ONCE)]
    scores = torch.cat([batch.scores for batch in batches])
    rejector = torch.cat([batch.rejector for batch in batches])
    return NetworkOutputs(scores, rejector, data.corpus.targets[rows], rows)


def _with_progress(members: Sequence[Member], shown: bool) -> Iterator[Member]:
    hidden = not (members and shown and shows_bars())
    with tqdm(total=len(members), bar_format=_BAR, leave=False, disable=hidden) as bar:
        for member in members:
            bar.set_description_str(f"fitting {member.name.replace('_', ' ')}")
            yield member
            bar.update()


def _with_a_mistake(scores: Tensor, target: Tensor) -> Tensor:
    """If all answers are right, count one of middling confidence as wrong.

    Otherwise the fitted temperature would fall to 0, and no row would ever seem doubtful.
    """
    if not best_guess(scores).equal(target):
        return target
    row = top_gap(scores).median(0).indices
    return target.index_put((row,), scores[row].argsort(descending=True)[1])


def _with_ngrams(data: DataModule, rows: Tensor) -> Tensor:
    """Return the rows' inputs, followed by any n-grams in the layout that `TextEncoder` gives."""
    if data.corpus.ngrams is None:
        return data.inputs_of(rows)
    ngrams = data.corpus.ngrams[rows.numpy()]
    lengths = torch.from_numpy(ngrams.indptr).diff()
    filled = torch.arange(max(1, int(lengths.max()))) < lengths[:, None]
    numbers, weights = (
        torch.zeros(filled.shape).masked_scatter(filled, torch.from_numpy(values).float())
        for values in (ngrams.indices, ngrams.data)
    )
    return torch.cat([data.inputs_of(rows), numbers, weights], 1)
