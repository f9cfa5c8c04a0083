"""Scoring a model on its validation and test splits, and the result of a run."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from lightning import seed_everything

from abstain.config import Config
from abstain.config.imports import import_named, require_trust, search_for_trusted
from abstain.config.sources import source_checksums
from abstain.data.module import Corpus, DataModule
from abstain.losses.deferral import tuning
from abstain.losses.outcomes import EstimatedLabels
from abstain.losses.risks import Risk, labels_under, mean_risk
from abstain.losses.rule import is_guarded
from abstain.metrics.samples import Predictions, concatenate
from abstain.metrics.summary import Outputs, summarise
from abstain.networks.confidence import ConfidenceRule
from abstain.runs.guarding import fit_guard
from abstain.runs.model import Model, confidence_rule
from abstain.runs.result import make_result
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.training.callbacks.checkpoints import TrainingState
from abstain.training.ensemble.evaluate import evaluate_ensemble
from abstain.training.features import Features, compute_features
from abstain.training.parts import make_data, make_risk
from abstain.training.run_module import Recipe, RunModule
from abstain.training.setup import Setup
from abstain.training.stack.data import gather_data
from abstain.training.stack.module import StackModule
from abstain.training.trainer import make_evaluator


@torch.no_grad()
def evaluate(
    models: Sequence[Model],
    data: Sequence[DataModule],
    settings: Config,
    risk: Risk,
    tune: bool,
    skip: Collection[int] = (),
) -> list[dict[str, Outputs]]:
    """Return each model's outputs for "val" and any "test". With `tune`, first adapt to "val"."""
    rules = [deepcopy(each.confidence) or _rule_of(each) for each in models]  # kept in float64
    features = [
        compute_features(model, each, _device(settings), tune and rule.needs_training_rows)
        if rule and rule.needs_network
        else Features()
        for model, each, rule in zip(models, data, rules, strict=True)
    ]
    if data[0].corpus.folds:
        found = [evaluate_ensemble(models[0], data[0], risk if tune else None)]
    else:
        found = _evaluate_members(models, data, settings, risk if tune else None, skip)
    known = (
        {split: _with_truth(outputs, each.corpus, split, risk) for split, outputs in splits.items()}
        for each, splits in zip(data, found, strict=True)
    )
    settled = [model.settled(splits, tune) for model, splits in zip(models, known, strict=True)]
    for number, (model, rule, own) in enumerate(zip(models, rules, features, strict=True)):
        if rule and (splits := settled[number]):
            if tune:
                own.fit(rule, splits["val"], model.prices)
            model.confidence, settled[number] = rule, own.decided(rule, splits)
    return [_guarded(*each, tune) for each in zip(models, data, settled, strict=True)]


def _guarded(
    model: Model, data: DataModule, splits: dict[str, Outputs], tune: bool
) -> dict[str, Outputs]:
    """Apply any guard to the test rows. With `tune`, first set it, on the validation rows."""
    if not (model.description.guard and splits):
        return splits
    if tune:
        rows, val = torch.cat(data.corpus.splits[:2]).unique(), splits["val"]
        known = data.inputs_of(rows), data.inputs_of(val.index)
        model.guard, splits["val"] = fit_guard(model.description.data, *known, val, model.prices)
    if model.guard and (test := splits.get("test")):
        splits["test"] = test.guarding(model.guard(data.inputs_of(test.index)))
    return splits


def _rule_of(model: Model) -> ConfidenceRule | None:
    return confidence_rule(name) if (name := model.description.confidence) else None


def _device(settings: Config) -> torch.device:
    return make_evaluator(settings).strategy.root_device


def _with_truth(outputs: Outputs, corpus: Corpus, split: str, risk: Risk) -> Outputs:
    """Add what is known of the true classes, where that is less or more than the targets say."""
    labels = labels_under(risk, outputs.target) if split in corpus.estimated else None
    return replace(
        outputs,
        weights=labels.weights if isinstance(labels, EstimatedLabels) else None,
        posterior=None if corpus.posterior is None else corpus.posterior[outputs.index],
        repeat=None if corpus.repeat is None else corpus.repeat[outputs.index],
        amounts=None if corpus.amounts is None else corpus.amounts[outputs.index],
        expert=corpus.expert_on(outputs.index),
        source_row=None if corpus.source_row is None else corpus.source_row[outputs.index],
    )


def _evaluate_members(
    models: Sequence[Model],
    data: Sequence[DataModule],
    settings: Config,
    risk: Risk | None,
    skip: Collection[int],
) -> list[dict[str, Outputs]]:
    seed_everything(data[0].batch_seed, verbose=False)
    losses, recipe = [each.float().surrogate for each in models], Recipe(mean_risk)
    module = (
        StackModule(models, losses, recipe)
        if models[1:]
        else RunModule(models[0], losses[0], recipe)
    )
    batches = make_evaluator(settings).predict(
        module, datamodule=gather_data(data, bool(module.shape))
    )
    both = len(data[0].corpus.splits.test) > 0
    splits = [
        concatenate(each) for each in cast(list[list[Predictions]], batches if both else [batches])
    ]

    def outputs(number: int) -> dict[str, Outputs]:
        own = [Predictions(*(x[number] for x in each)) if module.shape else each for each in splits]
        surrogate = models[number].cpu().eval().surrogate
        if risk:
            expert = data[number].corpus.expert_on(own[0].index)
            tuning(surrogate, expert)(*own[0][:3], risk)
        return {
            split: Outputs(index, target, scores, surrogate.acceptance(scores, rejector))
            for split, (scores, rejector, target, index) in zip(("val", "test"), own, strict=False)
        }

    return [{} if number in skip else outputs(number) for number in range(len(models))]


def reopen_data(run: Run, trust: Collection[str], settings: Config) -> DataModule:
    """Read a finished run's data again, and refuse it if that or the user's code has changed."""
    config = run.config()
    needed = [*run.description().specs(), config["data"], config.get("risk", {})]
    search_for_trusted(trust, [*config.get("import_path", []), str(Path.cwd())])
    require_trust(needed, trust)
    import_named(needed)  # only what is imported has a checksum
    data = make_data(config | {"trainer": settings}, run.revision())
    if changed := run.changes(data.corpus.checksum, source_checksums(needed)):
        raise InputError(
            f"since {run.folder} was trained, {'; '.join(changed)}. Restore it, or train again."
        )
    return data


def retest(folder: Path, trust: Collection[str], settings: Config) -> dict[str, Any]:
    """Compute a finished run's result anew, from its saved model and its data."""
    (run := Run(folder)).require_finished()
    result, data = run.result(), reopen_data(run, trust, settings)
    (outputs,) = evaluate([run.model(trust)], [data], settings, make_risk(run.config()), tune=False)
    saved = run.outputs("val")  # all that an ensemble has, whose folds are merged by now
    outputs["val"] = outputs.get("val", saved).guarding(is_guarded(saved.acceptance))
    return result | summarise(outputs, run.prices())


def trained_result(
    config: Config,
    setup: Setup,
    outputs: dict[str, Outputs],
    state: TrainingState,
    selected: list[int],
    hardware: Config,
) -> dict[str, Any]:
    corpus = setup.data.corpus
    return make_result(config, corpus.name, setup.prices, outputs) | {
        "departures": [*setup.plan.departures, *corpus.departures],
        "notes": list(setup.notes),
        "choices": setup.model.choices(),
        "folds": len(corpus.folds),
        "train": {"samples": len(corpus.splits.train)},
        "epochs": state.epochs,
        "selected_epochs": selected,
        "seconds": round(state.seconds, 2),
        "hardware": hardware,
    }
