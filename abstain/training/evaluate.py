"""Scoring a trained model on its validation and test rows, and fitting its policy."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import seed_everything

from abstain.config import Config
from abstain.config.imports import import_named, require_trust, search_for_trusted
from abstain.config.sources import source_checksums
from abstain.data.module import DataModule
from abstain.decisions.policy import Policy
from abstain.decisions.predictions import Predictions
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import summarise
from abstain.deploy.reasons.attribution import IMPORTANCE_DRAWS, Attribution
from abstain.deploy.scorers import class_scores
from abstain.ensembles.blend import Blend
from abstain.losses.copying import copy_module
from abstain.losses.deferral import tuning
from abstain.losses.outcomes import EstimatedLabels
from abstain.losses.risks import Risk, labels_under, mean_risk
from abstain.metrics.samples import NetworkOutputs
from abstain.runs.edits import as_trained
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.scoring.guarding import fit_guard
from abstain.scoring.harmless import harmless_features
from abstain.scoring.module import ScoringModule
from abstain.scoring.post_hoc import PostHocScore
from abstain.scoring.scorer import TorchScorer, load_module, to_numpy
from abstain.tables.extremes import Rounding
from abstain.training.blending import blend_test_outputs
from abstain.training.features import Features, compute_features
from abstain.training.parts import make_data, make_risk
from abstain.training.run_module import Recipe, RunModule
from abstain.training.setup import Setup
from abstain.training.stack.data import gather_data
from abstain.training.stack.module import StackModule
from abstain.training.trainer import make_evaluator

Splits = dict[str, LabelledSample]


@torch.no_grad()
def run_networks(
    models: Sequence[ScoringModule], data: Sequence[DataModule], trainer_settings: Config
) -> list[dict[str, NetworkOutputs]]:
    """Run lone networks, or a stack of them, and return each one's outputs by split."""
    seed_everything(data[0].batch_seed, verbose=False)
    losses = [model.float().surrogate for model in models]
    stacked = len(models) > 1
    recipe = Recipe(mean_risk)
    module = (
        StackModule(models, losses, recipe) if stacked else RunModule(models[0], losses[0], recipe)
    )
    evaluator = make_evaluator(trainer_settings)
    evaluator.predict(module, datamodule=gather_data(data, stacked), return_predictions=False)
    splits = ("val", "test")  # in the order of their loaders; a run may have no test split
    outputs = {splits[loader]: batches.joined() for loader, batches in module.predicted.items()}
    for model in models:
        model.cpu().eval()
    if not stacked:
        return [outputs]
    return [
        {split: NetworkOutputs(*(x[number] for x in joint)) for split, joint in outputs.items()}
        for number in range(len(models))
    ]


@torch.no_grad()
def tune_method(setup: Setup, val: NetworkOutputs) -> None:
    """Fit the method's own temperature or threshold to a network's validation outputs."""
    expert = setup.data.corpus.expert_on(val.index)
    tuning(setup.model.surrogate, expert)(val.scores, val.rejector, val.target, setup.risk)


@torch.no_grad()
def fit_policy(setup: Setup, outputs: dict[str, NetworkOutputs]) -> tuple[Policy, Splits]:
    """Fit any post-hoc score, and then the policy. Return it with the final predictions."""
    model = setup.model
    data = setup.data
    policy = setup.policy
    splits = {name: _sample(model, data, setup.risk, name, x) for name, x in outputs.items()}
    if model.record.post_hoc:
        model.confidence = score = PostHocScore.named(model.record.post_hoc)
        features = _features(model, score, data, setup.trainer, score.needs_training_rows)
        score.fit(features.train, splits["val"], features.by_split.get("val"))
        splits = features.rescore(score, splits)
    # A scorecard is not calibrated further, so that its coefficients give its probabilities.
    calibrates = policy.rule != "confidence" and setup.regressions is None
    if model.record.post_hoc or calibrates:
        policy = policy.fit(splits["val"])
    if not setup.guarded:
        return policy, {name: policy.adjust_sample(sample) for name, sample in splits.items()}

    splits = {name: _with_features(sample, data) for name, sample in splits.items()}
    val = policy.adjust_sample(splits.pop("val"))
    known_rows = torch.cat([data.corpus.splits.train, data.corpus.splits.val]).unique()
    known = data.inputs_of(known_rows).numpy()
    harmless = _harmless_features(setup, policy, val, known)
    rounding = Rounding(data.corpus.units_of(known_rows), data.corpus.min_rows)
    guard, flagged = fit_guard(model.schema, known, val, policy.prices, harmless, rounding)
    policy = replace(policy, guard=guard)
    tested = {name: policy.adjust_sample(sample) for name, sample in splits.items()}
    return policy, {"val": val.with_predictions(unfamiliar=flagged), **tested}


def column_importance(
    setup: Setup, policy: Policy, held_out: LabelledSample, reference: dict[str, Any] | None
) -> dict[str, float] | None:
    """Return how much each column of a table matters in the held-out rows.

    It is None for a single column, and for a pretrained text encoder, which would take minutes.
    """
    schema = setup.model.schema
    if len(schema.columns or []) < 2 or schema.encoder:
        return None
    rows = np.random.default_rng(0).permutation(held_out.index)[:IMPORTANCE_DRAWS]
    inputs = next(setup.data.raw_inputs([torch.from_numpy(rows)])).cpu().numpy()
    scorer = TorchScorer(copy_module(setup.model).cpu())
    attribution = Attribution(
        partial(class_scores, scorer, policy), schema.columns or [], reference
    )
    return attribution.importance(inputs)


def reopen_data(run: Run, trust: Collection[str], trainer_settings: Config) -> DataModule:
    """Read a finished run's data again, and refuse it if that or the user's code has changed."""
    config = run.config()
    specs = [*run.model_record().specs(), config["data"], config.get("risk", {})]
    search_for_trusted(trust, [*config.get("import_path", []), str(Path.cwd())])
    require_trust(specs, trust)
    import_named(specs)  # only what is imported has a checksum
    data = make_data(config | {"trainer": trainer_settings}, like=run)
    changes = run.changes(data.corpus.checksum, as_trained(run, source_checksums(specs)))
    if changes:
        raise InputError(
            f"since {run.folder} was trained, {'; '.join(changes)}. Restore it, or train again."
        )
    return data


@torch.no_grad()
def retest(run: Run, trust: Collection[str], trainer_settings: Config) -> dict[str, Any]:
    """Compute a trained run's result anew, from its saved model and its data."""
    data = reopen_data(run, trust, trainer_settings)
    model = load_module(run, trust)
    policy = run.policy()
    risk = make_risk(run.config())
    score = deepcopy(model.confidence)  # running the network casts the model's own to float32
    if isinstance(model.network, Blend):  # its folds are merged, so it cannot validate again
        has_test_split = len(data.corpus.splits.test) > 0
        outputs = {"test": blend_test_outputs(model.network, data)} if has_test_split else {}
    else:
        (outputs,) = run_networks([model], [data], trainer_settings)
    splits = {name: _sample(model, data, risk, name, x) for name, x in outputs.items()}
    if score:
        splits = _features(model, score, data, trainer_settings, False).rescore(score, splits)
    if policy.guard:
        splits = {name: _with_features(sample, data) for name, sample in splits.items()}
    final = {name: policy.adjust_sample(sample) for name, sample in splits.items()}

    # The guard knows the validation rows by now, so they keep the flags from when it was fitted.
    saved = run.outputs("val")
    val = final.get("val", saved).with_predictions(unfamiliar=saved.predictions.unfamiliar)
    return run.result() | summarise(final | {"val": val}, run.prices())


def _sample(
    model: ScoringModule, data: DataModule, risk: Risk, split: str, outputs: NetworkOutputs
) -> LabelledSample:
    """Join a network's outputs with all that the data knows of their rows."""
    corpus = data.corpus
    surrogate = model.surrogate

    def of_rows(values: torch.Tensor | None) -> Any:
        return None if values is None else values[outputs.index].numpy()

    predictions = Predictions.from_logits(
        outputs.scores.numpy(),
        surrogate.acceptance(outputs.scores, outputs.rejector).numpy(),
        log_probabilities=to_numpy(surrogate.log_probabilities(outputs.scores)),
        amounts=of_rows(corpus.amounts),
    )
    labels = labels_under(risk, outputs.target) if split in corpus.estimated else None
    is_reported = split == "test" or not len(corpus.splits.test)
    return LabelledSample(
        predictions,
        outputs.target.numpy(),
        outputs.index.numpy(),
        expert=of_rows(corpus.expert),
        weights=labels.weights.numpy() if isinstance(labels, EstimatedLabels) else None,
        posterior=of_rows(corpus.posterior),
        repeat=of_rows(corpus.repeat),
        source_row=of_rows(corpus.source_row),
        group=of_rows(corpus.group),
        sampling_weight=of_rows(corpus.sampling_weight) if is_reported else None,
        blanks=of_rows(corpus.blanks) if is_reported else None,
        doubt=corpus.doubt if is_reported else None,
    )


def _harmless_features(
    setup: Setup, policy: Policy, val: LabelledSample, known: np.ndarray
) -> dict[int, float]:
    columns = setup.model.schema.columns
    if not columns or setup.model.schema.only_text:
        return {}
    module = copy_module(setup.model)
    module.encoder = setup.data.frozen_encoder()  # raw inputs hold a text's n-grams
    scorer = TorchScorer(module.cpu())

    def raw_inputs(rows: np.ndarray) -> np.ndarray:
        return next(setup.data.raw_inputs([torch.from_numpy(rows)])).numpy()

    return harmless_features(columns, known, val, raw_inputs, scorer, policy)


def _with_features(sample: LabelledSample, data: DataModule) -> LabelledSample:
    return sample.with_predictions(features=data.inputs_of(torch.tensor(sample.index)).numpy())


def _features(
    model: ScoringModule, score: PostHocScore, data: DataModule, settings: Config, train: bool
) -> Features:
    if not score.needs_network:
        return Features()
    device = make_evaluator(settings).strategy.root_device
    return compute_features(model, data, device, train)
