"""Ranking post-hoc confidence scores beside a run's own rule, and making one of them its rule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from abstain.config.imports import search_in
from abstain.config.live import is_live
from abstain.config.slots import CONFIDENCE
from abstain.config.sources import source_checksums
from abstain.decisions.outcomes import Outcomes, risk_coverage
from abstain.decisions.policy import Policy
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import reported_split, summarise
from abstain.evaluation.sets import ShiftedSet
from abstain.evaluation.shift import store
from abstain.evaluation.subject import Subject
from abstain.runs.result import describe_choices
from abstain.runs.writer import RunContents
from abstain.runtime.errors import InputError
from abstain.scoring.post_hoc import PostHocScore, require_usable_as_rule
from abstain.scoring.scorer import dump_weights, load_module
from abstain.training.features import Features, compute_features

ALL = "all"
OWN = "own rule"
Splits = Mapping[str, LabelledSample]


def compare_scores(
    subject: Subject, names: Sequence[str], sets: Sequence[ShiftedSet], run_dir: Path | None = None
) -> tuple[list[dict[str, Any]], list[str]]:
    """Evaluate each score on the validation split, the test split and these further sets.

    With a `run_dir`, the one score that is named becomes the rule of a new run there.

    Returns:
        A record for each score on each set, and notes on the scores that were left out.
    """
    run = subject.run
    if run_dir and (len(names) != 1 or ALL in names):
        raise InputError("--run_dir makes one score the rule. Name just that one in --scores.")
    search_in([Path.cwd()])
    splits = {name: run.outputs(name) for name in ("val", reported_split(run.result()))}
    calibrated = run.policy().calibration is not None
    if run_dir:
        record = run.model_record().replace(post_hoc=names[0])
        require_usable_as_rule(record, calibrated, splits["val"].has_true_labels)
    scores, features, notes = _available(subject, names, calibrated, splits["val"].has_true_labels)

    for shifted in sets:
        with subject.recording() as recorded:
            sample = shifted.outputs(subject)
        splits[shifted.name] = sample
        if recorded:
            features.by_split[shifted.name] = torch.cat(recorded)[-len(sample) :]
        store(subject, shifted, sample)

    by_rule: dict[str, Splits] = {OWN: splits}
    for name, score in scores.items():
        policy, by_rule[score.name] = _fit_rule(subject, score, features, splits)
        if run_dir:
            _write_run(subject, name, score, policy, by_rule[score.name], run_dir)
    records = [
        {"test_set": split, "score": rule} | _figures(subject, decided[split])
        for split in splits
        for rule, decided in by_rule.items()
    ]
    return records, notes


def _available(
    subject: Subject, names: Sequence[str], calibrated: bool, true_labels: bool
) -> tuple[dict[str, PostHocScore], Features, list[str]]:
    """Return the scores that can be computed, their features, and notes on the others.

    A score that was asked for by name is an error if it cannot be computed.
    """
    listed = [x for name in names for x in (CONFIDENCE.builtin if name == ALL else [name])]
    scores = {name: PostHocScore.named(name) for name in listed}
    record = subject.run.model_record()
    obstacles = {
        name: score.why_unavailable(record, calibrated, true_labels)
        for name, score in scores.items()
    }
    features = Features()
    need_network = [name for name in scores if scores[name].needs_network and not obstacles[name]]
    if need_network:
        try:
            module = subject.scorer.module
            data = subject.data
        except InputError as error:
            obstacles |= dict.fromkeys(need_network, str(error).rstrip("."))
        else:
            train = any(scores[name].needs_training_rows for name in need_network)
            features = compute_features(module, data, subject.device, train)

    notes = []
    for reason in filter(None, dict.fromkeys(obstacles.values())):
        left_out = [name for name in scores if obstacles[name] == reason]
        for name in left_out:
            if name in names:
                raise InputError(f"the score {scores[name].name} cannot be computed: {reason}.")
        notes.append(f"Left out: {', '.join(left_out)}, as {reason}.")
    return {name: scores[name] for name in scores if not obstacles[name]}, features, notes


def _fit_rule(
    subject: Subject, score: PostHocScore, features: Features, splits: Splits
) -> tuple[Policy, Splits]:
    """Fit a score and its threshold on the validation rows, and apply both to all splits."""
    # As in training, both are chosen before the guard has any say.
    val = splits["val"].with_predictions(unfamiliar=np.zeros(len(splits["val"]), bool))
    val_features = features.by_split.get("val")
    score.fit(features.train, val, val_features)
    policy = Policy(subject.run.prices()).fit(score.rescore(val, val_features))
    rescored = features.rescore(score, splits)
    if any(np.isnan(sample.predictions.confidence).any() for sample in rescored.values()):
        raise InputError(f"the score {score.name} is NaN on some test rows.")
    return policy, {name: policy.adjust_sample(sample) for name, sample in rescored.items()}


def _figures(subject: Subject, sample: LabelledSample) -> dict[str, Any]:
    curve = risk_coverage(sample)
    areas = {"samples": len(sample), "aurc": curve.aurc(), "augrc": curve.augrc()}
    return areas | Outcomes.of(sample, subject.prices(sample)).metrics()


def _write_run(
    subject: Subject, name: str, score: PostHocScore, fitted: Policy, splits: Splits, folder: Path
) -> None:
    """Write the run that training with `model.confidence` would have left."""
    run = subject.run
    module = load_module(run, subject.trust)
    module.confidence = score
    policy = replace(run.policy(), offset=fitted.offset)
    config = run.config()
    config["model"]["confidence"] = name
    if "." in name and not is_live(name):
        config["import_path"] = list(dict.fromkeys([*config["import_path"], str(Path.cwd())]))

    outputs = {split: splits[split] for split in ("val", "test") if split in splits}
    blend_choices, rule_choices = module.choices()
    result = run.result() | summarise(outputs, run.prices())
    result["choices"] = [*blend_choices, *describe_choices(policy, rule_choices)]
    record = module.record.replace(post_hoc=name)
    weights = dump_weights(module)
    contents = RunContents(record, weights, policy, outputs, result, run.seen(), run.reference())
    run.derive(folder, run.record().kind, config, contents, source_checksums({"class_path": name}))
