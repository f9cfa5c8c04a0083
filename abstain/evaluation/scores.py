"""Ranking post-hoc confidence scores beside a run's own rule, and making one its rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from abstain.config.imports import search_in
from abstain.config.live import is_live
from abstain.config.slots import CONFIDENCE
from abstain.config.sources import source_checksums
from abstain.decisions.costs import Costs
from abstain.evaluation.sets import ShiftedSet
from abstain.evaluation.shift import store
from abstain.evaluation.subject import Subject
from abstain.metrics.summary import Outputs, reported_split, rule_metrics, summarise
from abstain.networks.confidence import ConfidenceRule
from abstain.reports.review import TextTable
from abstain.runs.model import check_confidence, confidence_rule, why_not
from abstain.runs.run import Run
from abstain.runs.writer import started
from abstain.runtime.errors import InputError
from abstain.training.features import Features, compute_features

ALL, OWN = "all", "own rule"


@dataclass
class Comparison:
    """`records` has one for each score on each set, and `notes` says which scores are left out."""

    records: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def tables(self, costs: Costs) -> list[TextTable]:
        """Return a table for each test set, with the lowest AURC first."""
        tables, val = [], {x["score"]: x["aurc"] for x in self.records if x["test_set"] == "val"}
        names = list(dict.fromkeys(each["test_set"] for each in self.records))
        for name in names[1:] or names:
            own = sorted(
                (x for x in self.records if x["test_set"] == name), key=lambda x: x["aurc"]
            )
            rows = [
                [
                    each["score"],
                    *(f"{100 * each[key]:.2f}" for key in ("aurc", "augrc")),
                    costs.number(each["abstention_loss"]),
                    f"{100 * each['rejection_ratio']:.2f}",
                    f"{100 * val[each['score']]:.2f}",
                ]
                for each in own
            ]
            header = ["", "AURC", "AUGRC", costs.heading, "rejection", "val AURC"]
            tables.append(TextTable(f"{name}, {own[0]['samples']:,} samples:", header, rows))
        return tables


def compare_scores(
    subject: Subject, names: Sequence[str], sets: Sequence[ShiftedSet], run_dir: Path | None = None
) -> Comparison:
    """Judge each score on the validation split, the test split and these sets.

    With a `run_dir`, the one score that is named becomes the rule of a new run there.
    """
    run, comparison = subject.run, Comparison()
    if run_dir and (len(names) != 1 or ALL in names):
        raise InputError("--run_dir makes one score the rule. Name just that one in --scores.")
    search_in([Path.cwd()])
    outputs = {split: run.outputs(split) for split in ("val", reported_split(run.result()))}
    if run_dir:
        check_confidence(
            replace(run.description(), confidence=names[0]), outputs["val"].labels.exact
        )
    rules, features = _available(subject, names, outputs["val"], comparison.notes)
    for each in sets:
        with subject.recording() as seen:
            outputs[each.name] = each.outputs(subject)
        if seen:  # an ensemble has no features
            features.of[each.name] = torch.cat(seen)[-len(outputs[each.name].target) :]
        store(subject, each, outputs[each.name])
    decided = {OWN: outputs}
    for rule in rules.values():
        features.fit(rule, outputs["val"], run.prices())
        decided[rule.name] = features.decided(rule, outputs)
        if any(each.acceptance.isnan().any() for each in decided[rule.name].values()):
            raise InputError(f"the score {rule.name} is NaN on some test rows.")
    comparison.records = [
        {"test_set": name, "score": score, "samples": len(own[name].target)}
        | {"aurc": float((curve := own[name].curve()).aurc()), "augrc": float(curve.augrc())}
        | rule_metrics(own[name], subject.prices(own[name]))
        for name in outputs
        for score, own in decided.items()
    ]
    if run_dir:
        rule = rules[names[0]]
        splits = {k: x for k, x in decided[rule.name].items() if k in ("val", "test")}
        _write_run(subject, names[0], rule, splits, Run(run_dir))
    return comparison


def _available(
    subject: Subject, names: Sequence[str], val: Outputs, notes: list[str]
) -> tuple[dict[str, ConfidenceRule], Features]:
    """Return the rules that can be had, and their features. One that was named must be."""
    listed = (each for name in names for each in (CONFIDENCE.builtin if name == ALL else [name]))
    rules, description = {name: confidence_rule(name) for name in listed}, subject.run.description()
    reasons = {name: why_not(rule, description, val.labels.exact) for name, rule in rules.items()}
    features = Features()
    if needy := [name for name, rule in rules.items() if rule.needs_network and not reasons[name]]:
        try:
            model, data = subject.trained.model, subject.data
        except InputError as error:
            reasons |= dict.fromkeys(needy, str(error).rstrip("."))
        else:
            train = any(rules[name].needs_training_rows for name in needy)
            features = compute_features(model, data, subject.device, train)
    for reason in filter(None, dict.fromkeys(reasons.values())):
        lacking = [name for name in rules if reasons[name] == reason]
        if asked := [name for name in lacking if name in names]:
            raise InputError(f"the score {rules[asked[0]].name} cannot be had: {reason}.")
        notes.append(f"Left out: {', '.join(lacking)}, as {reason}.")
    return {name: rule for name, rule in rules.items() if not reasons[name]}, features


def _write_run(
    subject: Subject, name: str, rule: ConfidenceRule, splits: Mapping[str, Outputs], new: Run
) -> None:
    """Write the run that training with `model.confidence` would have left."""
    run, model = subject.run, subject.run.model(subject.trust)
    model.description, model.confidence = replace(model.description, confidence=name), rule
    config, record = run.config(), run.record()
    config["model"]["confidence"] = name
    if "." in name and not is_live(name):
        config["import_path"] = list(dict.fromkeys([*config["import_path"], str(Path.cwd())]))
    sources = record["sources"] | source_checksums({"class_path": name})
    result = run.result() | summarise(splits, run.prices()) | {"choices": model.choices()}
    with started(new, config, record["data"], sources, run.revision()) as writer:
        if new.finished:
            return
        if result["epochs"]:
            writer.inherit_epochs(run)
        writer.add_samples(seen if len(seen := run.seen()) else None, {})
        writer.add_reference(run.reference())
        writer.finish(model, dict(splits), result)
