"""Runs from their resolved configs to their results."""

import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from abstain.config import Config
from abstain.config.identity import data_name, default_folder, differences
from abstain.config.layers import find_config
from abstain.config.releases import current_or_former
from abstain.data.module import DataModule
from abstain.losses.numerics import with_gradients
from abstain.metrics.summary import Outputs, notable_samples, reported_split
from abstain.runs.run import Run
from abstain.runs.writer import RunWriter, refuse_if_stale, started
from abstain.runtime.errors import DivergedError, InputError
from abstain.runtime.messages import info
from abstain.runtime.process import is_main_rank
from abstain.tables.spread import MOST_ROWS, describe_columns
from abstain.tracking.run import WandbRun
from abstain.training.evaluate import evaluate, trained_result
from abstain.training.extension import checkpoints_in, copy_checkpoints, require_checkpoints
from abstain.training.origin import checksums_of, revision_of
from abstain.training.parts import load_config, make_data
from abstain.training.setup import Setup, set_up
from abstain.training.stages import train
from abstain.training.trainer import describe_hardware, make_trainer
from abstain.training.unused import warn_of_unused


def find_run(name: str, flags: Mapping[str, Any], folder: Path | None) -> tuple[Config, Path]:
    """Resolve a command to its config and its run folder, which may exist already."""

    def make(release: str | None) -> tuple[Config, Path]:
        config = load_config(name, flags, release)
        return config, folder or default_folder(
            data_name(config) if "extend" in config else name, config
        )

    def is_stored(found: tuple[Config, Path]) -> bool:
        run = Run(found[1])
        return run.started and not differences(run.config(), found[0])

    return current_or_former([find_config(name)], make, is_stored)


@with_gradients()
def fit(
    config: Config, folder: Path, asked: Collection[str] | None = None
) -> dict[str, Any] | None:
    """Start, resume or just read the run in `folder`. DDP ranks other than 0 return None.

    Given the keys that the user has `asked` for, it warns of settings that have no effect.
    """
    run, tracker = Run(folder), WandbRun()
    data = make_data(config, revision_of(config, run))
    if run.finished:
        refuse_if_stale(run, config, data.corpus.checksum, checksums_of(config))
        info(f"{folder} has finished already. To train again, give another --run_dir.")
        return run.result()

    # All that can be wrong with the input shows here, before anything is written.
    trainer, setup = make_trainer(config["trainer"]), set_up(config, data)
    if asked is not None:
        warn_of_unused(config, asked, setup)
    if setup.is_tiny() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    hardware = describe_hardware(trainer, stack=1)
    earlier = Run(Path(config["extend"])) if "extend" in config else None
    if earlier and not checkpoints_in(folder, earlier):
        require_checkpoints(earlier.folder, earlier)

    if not is_main_rank():
        while earlier and not checkpoints_in(folder, earlier):  # srun starts all ranks at once
            time.sleep(0.1)
        train([setup], folder, {}, tracker)
        evaluate([setup.model], [data], setup.trainer, setup.risk, tune=True)
        return None

    with _started(run, config, data) as writer:
        if run.finished:  # by another process, while this one was preparing
            return run.result()
        departures = [f"Departure from the paper: {each}" for each in setup.plan.departures]
        info("\n".join([*setup.notes, *departures, f"Run folder: {folder}"]))
        if earlier:
            copy_checkpoints(config, earlier.folder, folder)
        with tracker.opened(config, run):
            state, (selected,) = train([setup], folder, {0: writer}, tracker, config["quicker"])
            (outputs,) = evaluate([setup.model], [data], setup.trainer, setup.risk, tune=True)
            result = trained_result(config, setup, outputs, state, selected, hardware)
            tracker.log_result(result, outputs)
            _finish(writer, setup, outputs, result, _reference(setup))
    return run.result()


def fit_stack(
    configs: Sequence[Config], folders: Sequence[Path], checkpoints: Path
) -> Iterator[tuple[int, DivergedError]]:
    """Train runs that `can_stack` has passed, and yield the number of each that diverged.

    To resume, give the same runs again, the finished ones too. `checkpoints` stays, to extend.
    """
    settings, runs = configs[0]["trainer"], [Run(folder) for folder in folders]
    hardware = describe_hardware(make_trainer(settings), stack=len(configs))
    keys = [(c["seed"], revision_of(c, run)) for c, run in zip(configs, runs, strict=True)]
    data = {key: make_data(c, key[1]) for key, c in dict(zip(keys, configs, strict=True)).items()}
    setups = [set_up(config, data[key]) for config, key in zip(configs, keys, strict=True)]

    with ExitStack() as claims:
        writers = {
            number: claims.enter_context(_started(run, configs[number], setups[number].data))
            for number, run in enumerate(runs)
            if not run.finished
        }
        if "extend" in configs[0]:  # in the earlier sweep, the stack had the same name
            earlier = Path(configs[0]["extend"]).parent / checkpoints.parent.name / checkpoints.name
            copy_checkpoints(configs[0], earlier, checkpoints)
        state, selected = train(setups, checkpoints, writers, WandbRun())
        models, modules = [each.model for each in setups], [each.data for each in setups]
        outputs = evaluate(
            models, modules, settings, setups[0].risk, tune=True, skip=state.diverged
        )
        references = {k: _reference(x) for k, x in dict(zip(modules, setups, strict=True)).items()}
        for number, writer in writers.items():
            if number in state.diverged:
                yield number, DivergedError(state.diverged[number])
                continue
            setup, run, tracker = setups[number], runs[number], WandbRun()
            result = trained_result(
                configs[number], setup, outputs[number], state, selected[number], hardware
            )
            with tracker.opened(configs[number], run, list_packages=number == min(writers)):
                tracker.log_history(run)
                tracker.log_result(result, outputs[number])
            _finish(writer, setup, outputs[number], result, references[setup.data])


def _finish(
    writer: RunWriter,
    setup: Setup,
    outputs: dict[str, Outputs],
    result: dict[str, Any],
    reference: dict[str, Any] | None,
) -> None:
    setup.model.encoder = setup.data.frozen_encoder()
    shown = outputs[reported_split(result)]
    notable = [int(shown.index[n]) for chosen in notable_samples(shown) for n in chosen]
    writer.add_samples(setup.data.corpus.seen, setup.data.thumbnails(notable))
    writer.add_reference(reference)
    writer.finish(setup.model, outputs, result)


def _reference(setup: Setup) -> dict[str, Any] | None:
    """Return the spread of a table's columns, for `monitor`."""
    if not (columns := setup.model.description.data.columns):
        return None
    rows = setup.data.corpus.splits.train[:MOST_ROWS]
    return describe_columns(setup.data.inputs_of(rows).numpy(), columns)


@contextmanager
def _started(run: Run, config: Config, data: DataModule) -> Iterator[RunWriter]:
    checksums = data.corpus.checksum, checksums_of(config)
    earlier = Run(Path(config["extend"])) if "extend" in config else None
    if earlier and (changed := earlier.changes(*checksums)):
        raise InputError(f"since {earlier.folder} was trained, {'; '.join(changed)}. Restore it.")
    with started(run, config, *checksums, data.revision) as writer:
        if earlier:
            writer.inherit_epochs(earlier)
        yield writer
