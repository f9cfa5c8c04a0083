"""Finishing and scoring an ensemble, each of whose folds alone judges its own validation rows."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from abstain.data.module import DataModule
from abstain.ensemble.blend import Ensemble
from abstain.ensemble.members import FoldRows
from abstain.losses.baselines import Chow
from abstain.losses.confidence import top_gap
from abstain.losses.deferral import tuning
from abstain.losses.numerics import minimise
from abstain.losses.risks import Risk, with_true_gradient
from abstain.losses.rule import best_guess
from abstain.metrics.summary import Outputs
from abstain.runs.model import Model

_AT_ONCE, _MOST_SCORES = 1024, 2**22
_LEAST_SHARE = 0.04  # of the blend's spread, for a member to be worth its time in serving
_PULL = 20.0  # in rows: towards equal shares of the members, each at its own best scale
_SCALES = [2 ** (step / 3) for step in range(-6, 5)]


@torch.no_grad()
def evaluate_ensemble(model: Model, data: DataModule, risk: Risk | None) -> dict[str, Outputs]:
    """Return any test outputs. With a `risk`, first finish the model, and add out-of-fold ones."""
    ensemble, surrogate, corpus = model.float().cpu().eval().network, model.surrogate, data.corpus
    assert isinstance(ensemble, Ensemble)

    def outputs(rows: Tensor, scores: Tensor, rejector: Tensor) -> Outputs:
        return Outputs(rows, corpus.targets[rows], scores, surrogate.acceptance(scores, rejector))

    found = {}
    if risk:
        rows, members = _fit_members(ensemble, data)
        step = -(-members.numel() // _MOST_SCORES)
        some, target = members[::step], corpus.targets[rows][::step]
        _blend(model, ensemble, some, partial(_risk_of, model, with_true_gradient(risk), target))
        scores, rejector, _ = ensemble.blend(some)
        if isinstance(surrogate, Chow) and not corpus.estimated:
            target = _with_a_mistake(scores, target)
        tuning(surrogate, corpus.expert_on(rows[::step]))(scores, rejector, target, risk)
        found["val"] = outputs(rows, *ensemble.blend(members)[:2])
    if len(tested := corpus.splits.test):
        parts = (ensemble(_with_ngrams(data, rows))[:2] for rows in tested.split(_AT_ONCE))
        found["test"] = outputs(tested, *map(torch.cat, zip(*parts, strict=True)))
    return found


def _fit_members(ensemble: Ensemble, data: DataModule) -> tuple[Tensor, Tensor]:
    """Fit all but the networks. Return the validation rows, and each member's outputs for them."""
    corpus = data.corpus
    folds = [(fold.train, fold.val) for fold in corpus.folds]
    networks = torch.cat(
        [
            ensemble.network_outputs(data.inputs_of(rows), number)
            for number, (_, val) in enumerate(folds)
            for rows in val.split(_AT_ONCE)
        ]
    )
    labels = data.training_targets, corpus.targets
    known = FoldRows(data.inputs_of, *labels, folds, corpus.ngrams, data.batch_seed)
    others = [torch.cat(each.fit(known) or [networks[:, :-1, 0] * 0]) for each in ensemble.others]
    rows, order = torch.cat([val for _, val in folds]).sort()
    return rows, ensemble.joined(networks, others)[order]


def _risk_of(model: Model, risk: Risk, target: Tensor, scores: Tensor, rejector: Tensor) -> Tensor:
    return risk(partial(model.surrogate, scores, rejector), target)


def _blend(
    model: Model, ensemble: Ensemble, outputs: Tensor, risk: Callable[[Tensor, Tensor], Tensor]
) -> None:
    """Find the weights of least risk, drop the members that hardly count, and find them again.

    The few members of networks and forests alone need neither that nor a pull.
    """
    described = model.description
    many = any((described.boosting, described.linear, described.kernel, described.discriminant))

    def own_scale(member: Tensor) -> float:
        return min(_SCALES, key=lambda x: float(risk(x * member[:, :-1], x * member[:, -1])))

    scales = torch.tensor([own_scale(each) if many else 1.0 for each in outputs.unbind(2)])

    def best(kept: Tensor) -> Tensor:
        def loss(logs: Tensor) -> Tensor:
            weights = logs.exp() * kept
            unequal = (weights / scales)[kept].var(correction=0) * kept.sum()
            pull = many * _PULL * unequal / len(outputs)
            return risk(*ensemble.blend(outputs, weights)[:2]) + pull

        return minimise(loss, (1 / kept.sum()).log().repeat(len(kept))).clamp(max=1).exp() * kept

    usable = torch.tensor([True] * ensemble.variants + [each.fitted for each in ensemble.others])
    scores = outputs[:, :-1] - outputs[:, :-1].mean(0)
    spread = (weights := best(usable)) * scores.std(1).mean(0)
    kept = usable & (spread >= many * _LEAST_SHARE * spread.sum())
    kept[: ensemble.variants] |= described.rejector is not None  # no other has a rejector
    ensemble.weights.copy_(weights if kept.equal(usable) else best(kept))
    for member, counts in zip(ensemble.others, kept[ensemble.variants :], strict=True):
        if not counts:
            member.drop()


def _with_a_mistake(scores: Tensor, target: Tensor) -> Tensor:
    """If all answers are right, call a middling one wrong, or no row would ever seem doubtful."""
    if not best_guess(scores).equal(target):
        return target
    row = top_gap(scores).median(0).indices
    return target.index_put((row,), scores[row].argsort(descending=True)[1])


def _with_ngrams(data: DataModule, rows: Tensor) -> Tensor:
    """Return the inputs, followed by any n-grams as a `TextEncoder` gives them."""
    if data.corpus.ngrams is None:
        return data.inputs_of(rows)
    own = data.corpus.ngrams[rows.numpy()]
    lengths = torch.from_numpy(own.indptr).diff()
    filled = torch.arange(max(1, int(lengths.max()))) < lengths[:, None]
    halves = (torch.from_numpy(each).float() for each in (own.indices, own.data))
    padded = (torch.zeros(filled.shape).masked_scatter(filled, each) for each in halves)
    return torch.cat([data.inputs_of(rows), *padded], 1)
