"""Scoring an ensemble, each of whose folds is the only one to judge its own validation rows."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from abstain.data.module import DataModule
from abstain.losses.deferral import tuning
from abstain.losses.risks import Risk
from abstain.metrics.summary import Outputs
from abstain.models.ensemble import Ensemble
from abstain.runs.model import Model
from abstain.runtime.numerics import minimise

_AT_ONCE, _MOST_SCORES, _FOREST_ROWS = 1024, 2**21, 30_000


@torch.no_grad()
def evaluate_ensemble(model: Model, data: DataModule, risk: Risk | None) -> dict[str, Outputs]:
    """Return test and out-of-fold outputs. With a `risk`, first fit forests, blend and rule."""
    ensemble, surrogate, corpus = model.float().cpu().eval().network, model.surrogate, data.corpus
    assert isinstance(ensemble, Ensemble)

    def over(rows: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        batches = (next(data.read([batch], False)) for batch in rows.split(_AT_ONCE))
        return torch.cat([function(inputs.cpu()) for inputs in batches])

    def outputs(rows: Tensor, scores: Tensor, rejector: Tensor) -> Outputs:
        return Outputs(rows, corpus.targets[rows], scores, surrogate.acceptance(scores, rejector))

    for forests in ensemble.kinds_of_forest if risk else ():
        chosen = (fold.train[:_FOREST_ROWS] for fold in corpus.folds)
        samples = ((over(rows, torch.detach), data.training_targets[rows]) for rows in chosen)
        forests.fit(samples, len(corpus.folds), data.batch_seed)

    rows, order = torch.cat([fold.val for fold in corpus.folds]).sort()
    members = torch.cat(
        [over(f.val, partial(ensemble.member_outputs, fold=n)) for n, f in enumerate(corpus.folds)]
    )
    members = members[order]
    if risk:
        step = -(-members.numel() // _MOST_SCORES)
        some, target = members[::step], corpus.targets[rows][::step]

        def loss(log_weights: Tensor) -> Tensor:
            return risk(partial(surrogate, *ensemble.blend(some, log_weights.exp())[:2]), target)

        ensemble.weights.copy_(minimise(loss, ensemble.weights.log()).clamp(max=1).exp())
        tuning(surrogate, corpus.expert_on(rows[::step]))(*ensemble.blend(some)[:2], target, risk)

    found = {"val": outputs(rows, *ensemble.blend(members)[:2])}
    if len(tested := corpus.splits.test):
        both = over(tested, lambda inputs: torch.column_stack(ensemble(inputs)[:2]))
        found["test"] = outputs(tested, both[:, :-1], both[:, -1])
    return found
