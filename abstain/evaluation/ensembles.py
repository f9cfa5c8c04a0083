"""Deep ensembles from the seeds of finished runs, made from their weights and saved outputs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from abstain.config.identity import grouped, trial_name
from abstain.ensemble.blend import DeepEnsemble
from abstain.losses.baselines import Chow
from abstain.losses.risks import mean_risk
from abstain.metrics.summary import Outputs
from abstain.reports.entries import Entry, read_entries
from abstain.runs import layout
from abstain.runs.model import Model
from abstain.runs.result import make_result
from abstain.runs.run import Run
from abstain.runs.sweep_folder import SweepFolder
from abstain.runs.writer import started
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize


def make_ensembles(
    paths: Sequence[Path], folder: Path | None, trust: Collection[str]
) -> list[Path]:
    """Write a run for each config with several finished seeds, and return their folders."""
    entries = [each for each in read_entries(*paths) if "ensemble" not in each.settings]
    finished = [each for each in entries if each.status == "finished"]
    if lacking := len(entries) - len(finished):
        warn(f"left out as unfinished or failed: {pluralize(lacking, 'trial')}.")
    alike = grouped(finished, lambda each: sorted((each.settings | {"seed": 0}).items()))
    if not (groups := [group for group in alike if group[1:]]):
        raise InputError(
            "an ensemble needs two finished runs, or more, that differ in their seed alone. Sweep "
            "with seed=0..4 --data.seed 0."
        )
    if folder and groups[1:]:
        raise InputError(f"--run_dir takes one ensemble, and these runs make {len(groups)}.")
    if not (folder or SweepFolder(paths[0]).started):
        raise InputError("these are runs, not a sweep, so name the ensemble's folder: --run_dir.")
    for group in groups:
        _check(group)
    return [_write([each.run for each in group], folder, paths[0], trust) for group in groups]


def _check(group: Sequence[Entry]) -> None:
    first, *others = group
    description = first.run.description()
    if description.data.scores or description.expert or not first.run.outputs("val").labels.exact:
        raise InputError(
            f"{first.run.folder} is a run from scores, with an expert or on PU data, and those "
            "make no ensemble."
        )
    for other in others:
        ours, theirs = description.data, other.run.description().data
        one, two = (each.run.outputs(each.split) for each in (first, other))
        same_rows = first.split == "val" or (
            one.index.equal(two.index) and one.target.equal(two.target)
        )
        if not same_rows or (ours.classes, ours.columns) != (theirs.classes, theirs.columns):
            raise InputError(
                f"{first.run.folder} and {other.run.folder} split the data differently, so one has "
                "trained on the other's test rows, or encodes them in another way. Sweep the seeds "
                "with --data.seed 0, which fixes the split."
            )


def _write(runs: Sequence[Run], folder: Path | None, sweep: Path, trust: Collection[str]) -> Path:
    config = (first := runs[0]).config()
    config["ensemble"], config["model"]["confidence"] = len(runs), None
    run = Run(folder or sweep / layout.ENSEMBLES / trial_name(config))
    model, result = _model(runs, trust), first.result()
    network = cast(DeepEnsemble, model.network)
    for number, each in enumerate(runs):
        calibrated, val = Chow(0.5), each.outputs("val")
        calibrated.tune(val.scores, val.acceptance, val.target)
        network.temperatures[number] = calibrated.temperature
    outputs = {
        split: _blended(network, [each.outputs(split) for each in runs])
        for split in ("val", "test")
        if result[split]
    }
    val = outputs["val"]
    model.surrogate.tune(val.scores, val.acceptance, val.target, mean_risk)
    decided = (
        x.ranked_by(model.surrogate.acceptance(x.scores, x.acceptance)) for x in outputs.values()
    )
    outputs = model.settled(dict(zip(outputs, decided, strict=True)), fit=True)

    seeds = ", ".join(str(each.result()["seed"]) for each in runs)
    choices = [f"The mean probability of the seeds {seeds} decides, not their own rules."]
    if len(val.index) > len(first.outputs("val").index):
        choices += ["A validation row is scored only by the members that have not trained on it."]
    kept = {key: result[key] for key in ("notes", "departures", "train", "hardware")}
    made = make_result(config, result["data"], first.prices(), outputs) | kept
    made |= {"method": f"{result['method']} × {len(runs)}", "choices": choices + model.choices()}
    members = {f"the member {n + 1}": each.weights_checksum() for n, each in enumerate(runs)}
    record, seen = first.record(), first.seen()
    with started(
        run, config, record["data"], record["sources"] | members, first.revision()
    ) as writer:
        if not run.finished:
            writer.add_samples(seen if len(seen) else None, {})
            writer.add_reference(first.reference())
            writer.finish(model, outputs, made)
    return run.folder


def _model(runs: Sequence[Run], trust: Collection[str]) -> Model:
    """Return the ensemble, under Chow's rule. It has the first member's encoder and guard."""
    members = [run.model(trust) for run in runs]
    described = tuple(replace(each.description, confidence=None, guard=False) for each in members)
    chow = {"class_path": "chow", "init_args": {}}
    with torch.random.fork_rng([]):
        model = Model(replace(described[0], method=chow, rejector=None, members=described))
    model.encoder, model.guard = members[0].encoder, members[0].guard
    model.description = replace(model.description, guard=bool(model.guard))
    for member in members:
        member.encoder = member.confidence = member.guard = None
    model.network = DeepEnsemble(members)
    return model.eval()


def _blended(network: DeepEnsemble, parts: Sequence[Outputs]) -> Outputs:
    """Blend, for each row that any member has held out, the members that have."""
    rows, places = torch.cat([each.index for each in parts]).unique(return_inverse=True)
    if all(each.index.equal(parts[0].index) for each in parts):
        scores = network.blend(torch.stack([each.scores.float() for each in parts]))
        return replace(parts[0], scores=scores, answer=None)

    def by_row(name: str) -> Tensor | None:
        if getattr(parts[0], name) is None:
            return None
        values = torch.cat([getattr(each, name) for each in parts])
        return values.new_zeros(len(rows), *values.shape[1:]).index_copy_(0, places, values)

    scores = torch.zeros(len(parts), len(rows), parts[0].scores.shape[1])
    present = torch.zeros(scores.shape[:2], dtype=torch.bool)
    for number, (each, own) in enumerate(
        zip(parts, places.split([len(each.index) for each in parts]), strict=True)
    ):
        scores[number, own], present[number, own] = each.scores.float(), True
    known = {
        name: by_row(name) for name in ("target", "acceptance", "posterior", "repeat", "amounts")
    }
    return Outputs(**known, index=rows, scores=network.blend(scores, present))  # type: ignore[arg-type]
