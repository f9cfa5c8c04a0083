"""Deep ensembles from the seeds of finished runs, made from their weights and saved outputs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from abstain.config.identity import grouped, trial_name
from abstain.decisions.policy import Policy
from abstain.decisions.sample import LabelledSample
from abstain.losses.baselines import Chow
from abstain.losses.risks import mean_risk
from abstain.networks.calibration import CalibrationLayer
from abstain.reports.entries import Entry, read_entries
from abstain.runs import layout
from abstain.runs.records import MeanMemberRecord, MeanRecord, ModelRecord
from abstain.runs.result import describe_choices, make_result
from abstain.runs.run import Run
from abstain.runs.sweep_folder import SweepFolder
from abstain.runs.writer import RunContents
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.scoring.mean import MeanMember, MeanOfRuns
from abstain.scoring.module import ScoringModule
from abstain.scoring.scorer import TorchScorer, dump_weights, load_module


def make_ensembles(
    paths: Sequence[Path], folder: Path | None, trust: Collection[str]
) -> list[Path]:
    """Write a run for each config with several finished seeds, and return their folders."""
    entries = [entry for entry in read_entries(*paths) if "ensemble" not in entry.settings]
    finished = [entry for entry in entries if entry.status == "finished"]
    unfinished_count = len(entries) - len(finished)
    if unfinished_count:
        warn(f"left out as unfinished or failed: {pluralize(unfinished_count, 'trial')}.")
    by_config = grouped(finished, lambda entry: sorted((entry.settings | {"seed": 0}).items()))
    groups = [group for group in by_config if len(group) > 1]
    if not groups:
        raise InputError(
            "an ensemble needs two finished runs, or more, that differ in their seed alone. Sweep "
            "with seed=0..4 --data.seed 0."
        )
    if folder and len(groups) > 1:
        raise InputError(f"--run_dir takes one ensemble, and these runs make {len(groups)}.")
    if not (folder or SweepFolder(paths[0]).started):
        raise InputError("these are runs, not a sweep, so name the ensemble's folder: --run_dir.")
    for group in groups:
        _check(group)
    return [_write([entry.run for entry in group], folder, paths[0], trust) for group in groups]


def _check(group: Sequence[Entry]) -> None:
    first, *others = group
    ours = first.run.model_record()
    val = first.run.outputs("val")
    if ours.scorer.kind == "columns" or val.expert is not None or not val.has_true_labels:
        raise InputError(
            f"{first.run.folder} cannot join an ensemble, because it was fitted to another "
            "model's scores, with an expert, or on PU data."
        )
    tested = first.run.outputs(first.split)
    for other in others:
        theirs = other.run.model_record()
        also_tested = other.run.outputs(other.split)
        same_rows = first.split == "val" or (
            np.array_equal(tested.index, also_tested.index)
            and np.array_equal(tested.target, also_tested.target)
        )
        same_classes = ours.data.classes == theirs.data.classes
        if not (same_rows and same_classes and ours.data.columns == theirs.data.columns):
            raise InputError(
                f"{first.run.folder} and {other.run.folder} split the data differently, so one has "
                "trained on the other's test rows, or encodes them in another way. Sweep the seeds "
                "with --data.seed 0, which fixes the split."
            )


@torch.no_grad()
def _write(runs: Sequence[Run], folder: Path | None, sweep: Path, trust: Collection[str]) -> Path:
    first = runs[0]
    config = first.config()
    config["ensemble"] = len(runs)
    config["model"]["confidence"] = None
    module = _mean_module(runs, trust)
    policy, outputs = _fit(module, runs)

    seeds = ", ".join(str(run.result()["seed"]) for run in runs)
    choices = [f"The mean probability of the seeds {seeds} decides, not their own rules."]
    if len(outputs["val"]) > len(first.outputs("val")):
        choices.append(
            "A validation row is scored only by the members that have not trained on it."
        )
    inherited = first.result()
    result = make_result(config, inherited["data"], first.prices(), outputs)
    result |= {key: inherited[key] for key in ("notes", "departures", "train", "hardware")}
    result["method"] = f"{inherited['method']} × {len(runs)}"
    result["choices"] = choices + describe_choices(policy, module.surrogate.choices())

    contents = RunContents(
        module.record,
        dump_weights(module),
        policy,
        outputs,
        result,
        first.seen(),
        first.reference(),
    )
    members = {f"the member {number}": run.checksum() for number, run in enumerate(runs, start=1)}
    folder = folder or sweep / layout.ENSEMBLES / trial_name(config)
    return first.derive(folder, "ensemble", config, contents, members, runs[1:]).folder


def _mean_module(runs: Sequence[Run], trust: Collection[str]) -> ScoringModule:
    """Return the runs' networks as one module, with the first run's frozen encoder."""
    modules = [load_module(run, trust) for run in runs]
    members = []
    records = []
    for run, module in zip(runs, modules, strict=True):
        calibration = run.policy().calibration
        layer = CalibrationLayer(calibration) if calibration else None
        members.append(MeanMember(module.network, module.surrogate, layer))
        scorer = cast(Any, module.record.scorer)
        records.append(MeanMemberRecord(data=module.schema, scorer=scorer, calibrated=bool(layer)))
    record = ModelRecord(data=modules[0].schema, scorer=MeanRecord(members=records))
    mean = ScoringModule(record, MeanOfRuns(members))
    mean.encoder = modules[0].encoder
    return mean.eval()


def _fit(module: ScoringModule, runs: Sequence[Run]) -> tuple[Policy, dict[str, LabelledSample]]:
    """Fit the temperatures and the policy to the runs' saved outputs, and return the new outputs.

    The policy keeps the first run's guard, and the outputs keep that guard's flags.
    """
    mean = cast(MeanOfRuns, module.network)
    for number, run in enumerate(runs):
        chow = Chow(0.5)
        chow.tune(*_for_tuning(run.outputs("val")))
        mean.temperatures[number] = chow.temperature
    names = [name for name in ("val", "test") if runs[0].result()[name]]
    splits = {name: _averaged(mean, [run.outputs(name) for run in runs]) for name in names}
    module.surrogate.tune(*_for_tuning(splits["val"]), mean_risk)

    scorer = TorchScorer(module)
    for name, sample in splits.items():
        logits, rejector, _ = _for_tuning(sample)
        predictions = scorer.predictions(
            logits, module.surrogate.acceptance(logits, rejector), None
        )
        kept = {key: getattr(sample.predictions, key) for key in ("unfamiliar", "amounts")}
        splits[name] = sample.with_predictions(predictions, **kept)
    inherited = runs[0].policy()
    policy = Policy(inherited.prices)
    if inherited.calibration is not None:
        policy = replace(policy, rule=inherited.rule).fit(splits["val"])
    outputs = {name: policy.adjust_sample(sample) for name, sample in splits.items()}
    return replace(policy, guard=inherited.guard), outputs


def _for_tuning(sample: LabelledSample) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the logits, a rejector of zeros, and the targets."""
    logits = torch.tensor(sample.predictions.logits)
    return logits, logits.new_zeros(len(logits)), torch.tensor(sample.target)


def _averaged(mean: MeanOfRuns, samples: Sequence[LabelledSample]) -> LabelledSample:
    """Return the mean outputs. Each row is averaged over the members that did not train on it."""
    logits = [torch.tensor(sample.predictions.logits).float() for sample in samples]
    if all(np.array_equal(sample.index, samples[0].index) for sample in samples):
        return samples[0].with_predictions(logits=mean.average(torch.stack(logits)).numpy())

    arrays = [sample.to_arrays() for sample in samples]
    shared = [key for key in arrays[0] if all(key in x for x in arrays)]
    joined = {key: np.concatenate([x[key] for x in arrays]) for key in shared}
    rows, first_places = np.unique(joined["index"], return_index=True)
    by_member = torch.zeros(len(samples), len(rows), logits[0].shape[1])
    present = torch.zeros(by_member.shape[:2], dtype=torch.bool)
    for number, sample in enumerate(samples):
        places = torch.tensor(np.searchsorted(rows, sample.index))
        by_member[number, places] = logits[number]
        present[number, places] = True
    union = LabelledSample.from_arrays(joined, samples[0].doubt).select(first_places)
    return union.with_predictions(logits=mean.average(by_member, present).numpy())
