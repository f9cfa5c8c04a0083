"""Starting a scorecard's networks from logistic regression, and choosing among its candidates."""

from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from abstain.data.module import DataModule
from abstain.ensembles.blend import Blend
from abstain.ensembles.linear import Design, fit_logistic
from abstain.losses.scorecard import CANDIDATES, THRESHOLD, Scorecard, is_clearly_cheaper
from abstain.networks.network import Network
from abstain.runtime.errors import InputError
from abstain.tables.names import format_names
from abstain.tables.schema import Schema

UNDER_PRICES = (
    "Under these prices the scorecard is logistic regression with the cheapest answer. It has no "
    "rejector, since MCS and ACS know only one price for all mistakes and a lower one for a review."
)
_VARIANCES = (0.01, 0.1, 1.0, 10.0, 100.0)  # of the prior on a standardised feature's weight
_STEPS = 50
_MOST_ROWS = 100_000
_BIAS = 10.0  # the constant input for the intercept, so large that the prior hardly shrinks it


def require_readable(schema: Schema) -> None:
    if schema.text_columns:
        raise InputError(
            f"a scorecard has no coefficient for the free text in "
            f"{format_names(schema.text_columns)}. Leave it out with --data.drop, make it a "
            "category with --data.types, or use --config text."
        )


@torch.no_grad()
def fit_regressions(blend: Blend, data: DataModule) -> Tensor:
    """Fit a logistic regression to each fold, and return the weights [folds, K, features + 1].

    The last weight is the intercept. The L2 penalty is weakened for as long as the out-of-fold
    cross-entropy falls.
    """
    network = cast(Network, blend.members[0])
    classes = network.predictor.head.out_features
    corpus = data.corpus

    def design(rows: Tensor) -> Design:
        return Design(F.pad(network.preprocess(data.inputs_of(rows)), (0, 1), value=_BIAS), None)

    best = torch.zeros(len(corpus.folds), network.features + 1, classes)
    best_loss = torch.inf
    for variance in _VARIANCES:
        weights = best.clone()
        loss = 0.0
        for number, fold in enumerate(corpus.folds):
            train = fold.train[:_MOST_ROWS]
            labels = data.training_targets[train]
            start = best[number]
            weights[number] = fit_logistic(design(train), labels, classes, variance, start, _STEPS)
            logits = design(fold.val).times(weights[number])
            loss += float(F.cross_entropy(logits, corpus.targets[fold.val], reduction="sum"))
        if loss > best_loss:
            break
        best = weights
        best_loss = loss
    best[:, -1] *= _BIAS
    return best.mT


@torch.no_grad()
def set_predictors(blend: Blend, regressions: Tensor, variant: int) -> None:
    """Make each fold's logistic regression the predictor of its network of this variant."""
    networks = list(blend.members)[variant :: blend.variants]
    for network, weights in zip(networks, regressions, strict=True):
        head = cast(Network, network).predictor.head
        head.weight.copy_(weights[:, :-1])
        head.bias.copy_(weights[:, -1])


@torch.no_grad()
def choose_candidate(
    blend: Blend, method: Scorecard, data: DataModule, regressions: Tensor, outputs: Tensor
) -> Tensor:
    """Give the blend and the method to the candidate that is cheapest on out-of-fold rows.

    Args:
        outputs: the out-of-fold outputs of the trained networks, from `Blend.fit_members`.

    Returns:
        The same, with the logistic regression's in the first variant's place if it has won.
    """
    rows, regression_outputs = _regression_outputs(blend, data, regressions)
    target = data.corpus.targets[rows]
    by_candidate = dict(zip(method.variants, outputs.unbind(2), strict=True))
    by_candidate[THRESHOLD] = regression_outputs

    def fit_candidate(name: str) -> Tensor:
        """Let the method act as this candidate, and return what each row costs under it."""
        scores = by_candidate[name][:, :-1]
        rejector = by_candidate[name][:, -1]
        method.choose(name)
        method.fit_rule(scores, rejector, target)
        return method.row_costs(scores, rejector, target)

    paid = {name: fit_candidate(name) for name in method.candidates}
    for name, costs in paid.items():
        method.held_out_costs[CANDIDATES.index(name)] = costs.mean()
    winner = cheapest_candidate(paid)
    fit_candidate(winner)

    variant = 0 if winner == THRESHOLD else method.variants.index(winner)
    blend.weights.copy_(torch.arange(blend.variants) == variant)
    if winner == THRESHOLD:
        set_predictors(blend, regressions, variant)
        outputs = torch.cat([regression_outputs[..., None], outputs[..., 1:]], 2)
    return outputs


def cheapest_candidate(paid: dict[str, Tensor]) -> str:
    """Return the cheapest candidate, or the threshold if that is within a paired standard error.

    Args:
        paid: for each candidate, what each held-out row has cost.
    """
    cheapest = min(paid, key=lambda name: float(paid[name].mean()))
    if THRESHOLD in paid and not is_clearly_cheaper(paid[cheapest], paid[THRESHOLD]):
        return THRESHOLD
    return cheapest


def _regression_outputs(
    blend: Blend, data: DataModule, regressions: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the validation rows in order, and their out-of-fold logits with a rejector of 0."""
    preprocess = cast(Network, blend.members[0]).preprocess
    folds = data.corpus.folds
    logits = [
        F.linear(preprocess(data.inputs_of(fold.val)), weights[:, :-1], weights[:, -1])
        for fold, weights in zip(folds, regressions, strict=True)
    ]
    rows, order = torch.cat([fold.val for fold in folds]).sort()
    return rows, F.pad(torch.cat(logits)[order], (0, 1))
