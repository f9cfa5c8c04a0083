"""Scoring an ensemble, each of whose folds is the only one to judge its own validation rows."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from abstain.data.module import DataModule
from abstain.losses.minimise import minimise
from abstain.losses.risks import Risk
from abstain.metrics.summary import Outputs
from abstain.models.ensemble import Ensemble
from abstain.runs.model import Model

_AT_ONCE, _MOST_SCORES, _FOREST_ROWS = 1024, 2**21, 30_000


@torch.no_grad()
def evaluate_ensemble(model: Model, data: DataModule, risk: Risk | None) -> dict[str, Outputs]:
    """Its out-of-fold outputs under "val". With a `risk`, it grows its forests and adapts."""
    ensemble, surrogate, corpus = model.float().cpu().eval().network, model.surrogate, data.corpus
    assert isinstance(ensemble, Ensemble)

    def over(rows: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        batches = (next(data.read([batch], False)) for batch in rows.split(_AT_ONCE))
        return torch.cat([function(inputs.cpu()) for inputs in batches])

    def outputs(rows: Tensor, scores: Tensor, rejector: Tensor) -> Outputs:
        return Outputs(rows, corpus.targets[rows], scores, surrogate.acceptance(scores, rejector))

    if risk and ensemble.forests:
        chosen = (fold.train[:_FOREST_ROWS] for fold in corpus.folds)
        samples = ((over(rows, torch.detach), corpus.targets[rows]) for rows in chosen)
        ensemble.forests.grow(samples, len(corpus.folds), data.seed)

    rows, order = torch.cat([fold.val for fold in corpus.folds]).sort()
    said = torch.cat(
        [over(f.val, partial(ensemble.voices, fold=n)) for n, f in enumerate(corpus.folds)]
    )
    said = said[order]
    if risk:
        step = -(-said.numel() // _MOST_SCORES)
        some, target = said[::step], corpus.targets[rows][::step]

        def loss(log_weights: Tensor) -> Tensor:
            return risk(partial(surrogate, *ensemble.blend(some, log_weights.exp())), target)

        ensemble.weights.copy_(minimise(loss, ensemble.weights.log()).clamp(max=1).exp())
        surrogate.tune(*ensemble.blend(some), target, risk)

    found = {"val": outputs(rows, *ensemble.blend(said))}
    if len(tested := corpus.splits.test):
        both = over(tested, lambda inputs: torch.column_stack(ensemble(inputs)))
        found["test"] = outputs(tested, both[:, :-1], both[:, -1])
    return found
