"""Training a run, from its resolved config to its result."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from abstain.config import Config
from abstain.data.module import DataModule
from abstain.decisions.sampling import equally_likely
from abstain.decisions.summary import notable_samples, reported_split, summarise
from abstain.ensembles.blend import Blend
from abstain.losses.numerics import with_gradients
from abstain.metrics.samples import NetworkOutputs
from abstain.reports.published import is_papers_experiment, without_comparison
from abstain.runs.edits import as_trained
from abstain.runs.records import Command, RunRecord
from abstain.runs.result import describe_choices, make_result
from abstain.runs.run import Run
from abstain.runs.standings import measured
from abstain.runs.writer import MemoryWriter, RunContents, RunWriter
from abstain.runtime.errors import DivergedError, InputError
from abstain.runtime.messages import info
from abstain.runtime.process import is_main_rank
from abstain.scoring.module import ScoringModule
from abstain.scoring.scorer import dump_weights
from abstain.tables.files import FrameTable
from abstain.tables.spread import MOST_ROWS, describe_columns
from abstain.tracking.run import WandbRun, log_finished_run
from abstain.training.blending import blend_test_outputs, complete_blend
from abstain.training.callbacks.checkpoints import TrainingState
from abstain.training.evaluate import column_importance, fit_policy, run_networks, tune_method
from abstain.training.extension import checkpoints_in, copy_checkpoints, require_checkpoints
from abstain.training.origin import checksums_of, data_origin, earlier_runs, reading_of
from abstain.training.parts import make_data
from abstain.training.setup import Setup, set_up, set_up_members
from abstain.training.stack.history import History
from abstain.training.stages import train
from abstain.training.trainer import describe_hardware, make_trainer
from abstain.training.unused import warn_of_unused

_VERSIONS = {name: version(name) for name in ("torch", "lightning")}


@dataclass(frozen=True)
class _Trained:
    """A run whose training has ended. `selected` holds the epoch that it kept from each stage."""

    config: Config
    setup: Setup
    state: TrainingState
    selected: list[int]
    hardware: Config


@dataclass(frozen=True)
class Contest:
    """Spares a stack the run folders of the members that lose a search.

    Args:
        candidates: the numbers of the members that need no folder if they lose.
        metric: the validation metric by which the search chooses.
        losers: takes each member's validation metrics by its number, and the seconds of training.
            It returns the candidates that have lost.
    """

    candidates: Collection[int]
    metric: str
    losers: Callable[[Mapping[int, dict[str, Any]], float], Collection[int]]


@with_gradients()
def fit(
    config: Config, folder: Path, command: Command | None = None, parent: Run | None = None
) -> None:
    """Start or resume the run in `folder`. If it has finished, only check that it is the same run.

    Args:
        command: what the user has asked for. It is stored, and its keys that have no effect are
            reported.
        parent: the run that this one is an update of.
    """
    run = Run(folder)
    data = make_data(config, like=data_origin(config, run))
    if run.finished:
        run.require_same(config, data.corpus.checksum, as_trained(run, checksums_of(config)))
        info(f"{folder} has finished already. To train again, give another --run_dir.")
        return

    # All that can be wrong with the input shows here, before anything is written.
    setup, hardware = _prepare(config, data, command)
    earlier = Run(Path(config["extend"])) if "extend" in config else None
    if earlier and not checkpoints_in(folder, earlier):
        require_checkpoints(earlier.folder, earlier)

    tracker = WandbRun()
    if not is_main_rank():
        while earlier and not checkpoints_in(folder, earlier):  # srun starts all ranks at once
            time.sleep(0.1)
        train([setup], folder, {}, tracker)
        run_networks([setup.model], [data], setup.trainer)  # all ranks take part in that
        return

    with _created(run, config, data, command, parent) as writer:
        if run.finished:  # by another process, while this one was preparing
            return
        departures = _departure_lines(setup.plan.departures, config, run.record().command)
        info("\n".join([*setup.notes, *departures, f"Run folder: {folder}"]))
        if earlier:
            copy_checkpoints(config, earlier.folder, folder)
        with tracker.opened(config, run):
            contents = _train_alone(config, setup, hardware, folder, writer, tracker)
            tracker.log_result(contents.result, contents.outputs)
            writer.finish(contents)


@with_gradients()
def fit_in_memory(
    config: Config, table: FrameTable, command: Command
) -> tuple[ScoringModule, RunContents, MemoryWriter]:
    """Train on a table in memory, and write nothing. The writer holds the files of a run folder."""
    data = make_data(config, table=table)
    setup, hardware = _prepare(config, data, command)
    writer = MemoryWriter()
    writer.start(config, _record(config, data, command), data.split_arrays())
    contents = _train_alone(config, setup, hardware, None, writer, WandbRun())
    writer.finish(contents)
    return setup.model, contents, writer


def fit_stack(
    configs: Sequence[Config],
    folders: Sequence[Path],
    checkpoints: Path,
    contest: Contest | None = None,
) -> Iterator[tuple[int, DivergedError]]:
    """Train runs that `can_stack` has passed, and yield the number of each that diverged.

    To resume, give the same runs again, including the finished ones. The `checkpoints` are kept, so
    that the stack can be extended. The candidates of a `contest` are not logged to W&B.
    """
    settings = configs[0]["trainer"]
    runs = [Run(folder) for folder in folders]
    hardware = describe_hardware(make_trainer(settings), stack=len(configs))
    data = _shared_data(configs, runs)
    setups = set_up_members(configs, data)

    candidates = contest.candidates if contest else ()
    unfinished = [number for number, run in enumerate(runs) if not run.finished]
    history = History(checkpoints)
    names = [folder.name for folder in folders]

    with ExitStack() as locks:

        def create(number: int) -> RunWriter:
            return locks.enter_context(_created(runs[number], configs[number], data[number]))

        writers = {number: create(number) for number in unfinished if number not in candidates}
        if "extend" in configs[0]:  # in the earlier sweep, the stack had the same name
            earlier = Path(configs[0]["extend"]).parent / checkpoints.parent.name / checkpoints.name
            copy_checkpoints(configs[0], earlier, checkpoints)
        state, selected = train(
            setups,
            checkpoints,
            writers,
            WandbRun(),
            history=history if candidates else None,
            names=names,
        )
        outputs = run_networks([setup.model for setup in setups], data, settings)
        for number in unfinished:
            if number in state.diverged:
                yield number, state.error_of(number)
        kept = [number for number in unfinished if number not in state.diverged]
        for number in kept:
            tune_method(setups[number], outputs[number]["val"])
        if contest:
            validated = {
                n: _validation_metrics(setups[n], outputs[n]["val"], contest.metric) for n in kept
            }
            losers = contest.losers(validated, round(state.seconds, 2))
            kept = [number for number in kept if number not in losers]

        references = {module: _reference(module) for module in {data[number] for number in kept}}
        for number in kept:
            trained = _Trained(configs[number], setups[number], state, selected[number], hardware)
            contents = _contents(trained, outputs[number], references[data[number]])
            if number in candidates:
                writer = create(number)
                writer.keep_epochs(0, expect_all=False)  # an earlier attempt may have left some
                writer.add_epochs(history.rows_of(number))
            else:
                writer = writers[number]
                log_finished_run(
                    trained.config,
                    runs[number],
                    contents.result,
                    contents.outputs,
                    number == kept[0],
                )
            writer.finish(contents)


def _departure_lines(
    departures: Sequence[str], config: Config, command: Command | None
) -> list[str]:
    """Say what is changed in the method. Only the paper's own experiments are compared with it."""
    if command and is_papers_experiment(command.recipes, config["method"]["class_path"]):
        return [f"Departure from the paper: {departure}" for departure in departures]
    return [without_comparison(departure) for departure in departures]


def _validation_metrics(setup: Setup, val: NetworkOutputs, metric: str) -> dict[str, Any]:
    """Return the `val` part of a run's result and a search's metric, with no look at test rows."""
    _, splits = fit_policy(setup, {"val": val})
    metrics = summarise(splits, setup.prices)["val"]
    assert metrics
    return metrics | measured(metric, splits["val"], setup.prices)


def _prepare(config: Config, data: DataModule, command: Command | None) -> tuple[Setup, Config]:
    """Read the data and build the model. Return them with a description of the hardware."""
    trainer = make_trainer(config["trainer"])
    setup = set_up(config, data)
    if command:
        warn_of_unused(config, command.keys, setup)
    if setup.is_tiny() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    return setup, describe_hardware(trainer, stack=1)


def _train_alone(
    config: Config,
    setup: Setup,
    hardware: Config,
    folder: Path | None,
    writer: RunWriter,
    tracker: WandbRun,
) -> RunContents:
    """Train one network or one ensemble, and return all that its run holds."""
    state, (selected,) = train([setup], folder, {0: writer}, tracker, config["quicker"])
    if isinstance(setup.model.network, Blend):
        began = time.monotonic()
        outputs = {"val": complete_blend(setup)}
        state.seconds += time.monotonic() - began
        if len(setup.data.corpus.splits.test):
            outputs["test"] = blend_test_outputs(setup.model.network, setup.data)
    else:
        (outputs,) = run_networks([setup.model], [setup.data], setup.trainer)
        tune_method(setup, outputs["val"])
    trained = _Trained(config, setup, state, selected, hardware)
    return _contents(trained, outputs, _reference(setup.data))


def _contents(
    trained: _Trained, outputs: dict[str, NetworkOutputs], reference: dict[str, Any] | None
) -> RunContents:
    """Fit the policy, and gather all that the run holds."""
    setup = trained.setup
    model = setup.model
    corpus = setup.data.corpus
    policy, splits = fit_policy(setup, outputs)
    blend_choices, rule_choices = model.choices()
    result = make_result(trained.config, corpus.name, setup.prices, splits)
    result |= {
        "departures": [*setup.plan.departures, *corpus.departures],
        "notes": list(setup.notes),
        "choices": [*blend_choices, *describe_choices(policy, rule_choices)],
        "folds": len(corpus.folds),
        "train": {"samples": len(corpus.splits.train)},
        "epochs": trained.state.epochs,
        "selected_epochs": trained.selected,
        "seconds": round(trained.state.seconds, 2),
        "hardware": trained.hardware,
        "versions": result["versions"] | _VERSIONS,
    }
    shown = splits[reported_split(result)]
    doubtful, mistaken = notable_samples(shown)
    thumbnails = setup.data.thumbnails(shown.index[doubtful + mistaken].tolist())
    model.encoder = setup.data.frozen_encoder()
    weights = dump_weights(model)
    if trained.config["data"]["class_path"] == "table":
        result["importance"] = column_importance(setup, policy, shown, reference)
    return RunContents(
        model.record, weights, policy, splits, result, corpus.seen, reference, thumbnails
    )


def _shared_data(configs: Sequence[Config], runs: Sequence[Run]) -> list[DataModule]:
    """Return each run's data. Runs of one seed that read their data alike share one DataModule."""
    modules: dict[tuple[int, tuple[bool, ...]], DataModule] = {}
    data = []
    for config, run in zip(configs, runs, strict=True):
        origin = data_origin(config, run)
        key = config["seed"], reading_of(origin)
        if key not in modules:
            modules[key] = make_data(config, like=origin)
        data.append(modules[key])
    return data


def _reference(data: DataModule) -> dict[str, Any] | None:
    """Return the distribution of a table's columns, for `monitor`."""
    columns = data.corpus.schema.columns
    if not columns:
        return None
    rows = data.corpus.splits.train[:MOST_ROWS]
    if data.corpus.sampling_weight is not None:
        rows = rows[equally_likely(data.corpus.sampling_weight[rows].numpy())]
    features = data.inputs_of(rows).numpy()
    units = data.corpus.units_of(rows)
    return describe_columns(features, columns, units=units, min_rows=data.corpus.min_rows)


def _record(
    config: Config, data: DataModule, command: Command | None, parent: Run | None = None
) -> RunRecord:
    parents = [parent] if parent else earlier_runs(config)
    return RunRecord(
        kind="trained",
        data=data.corpus.checksum,
        sources=checksums_of(config),
        parents=[run.record().id for run in parents],
        ancestors=[run_id for run in parents for run_id in run.record().lineage[1:]],
        command=command,
        legacy_reading=data.legacy_reading,
        keeps_rare_values=data.keeps_rare_values,
        encodes_held_out=data.encodes_held_out,
    )


@contextmanager
def _created(
    run: Run,
    config: Config,
    data: DataModule,
    command: Command | None = None,
    parent: Run | None = None,
) -> Iterator[RunWriter]:
    record = _record(config, data, command, parent)
    earlier = Run(Path(config["extend"])) if "extend" in config else None
    changes = earlier.changes(record.data, as_trained(earlier, record.sources)) if earlier else []
    if earlier and changes:
        raise InputError(f"since {earlier.folder} was trained, {'; '.join(changes)}. Restore it.")
    record = record.replace(sources=as_trained(run, record.sources))
    with run.create(config, record, data.split_arrays()) as writer:
        if earlier:
            writer.inherit_epochs(earlier.metrics_file())
        yield writer
