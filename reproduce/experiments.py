"""The sweeps that this machine can afford, and how long they will take on it."""

import math
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch

from abstain.config import Config
from abstain.config.identity import data_name
from abstain.data.public.cifar import CLASSES
from abstain.reports.entries import Entry, read_entries
from abstain.runs.records import ModelRecord, NetworkRecord
from abstain.runs.search import read_search
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.scoring.module import ScoringModule
from abstain.sweeps.executors.slots import Slots
from abstain.sweeps.grid import Axes, read_grid
from abstain.sweeps.trials import make_trials
from abstain.tables.schema import Schema
from abstain.training.parts import make_data
from abstain.training.trainer import make_trainer

_SMALL = {"trainer.max_epochs": "2", "trainer.limit_train_batches": "3"}
_SMALL_CIFAR = {
    "model.backbone.width": "2",
    "model.whitening": "false",
    "model.mirror": "false",
    "data.val_size": "0.01",
}
# Roughly, on one core of an AMD EPYC: an epoch of one member of a stack, averaged over the tables.
_TABLE_EPOCH_SECONDS = 0.008
_STARTING_SECONDS = 40


@dataclass
class Experiment:
    """One sweep, and its folder.

    Args:
        makes: what its trials are for, in words.
        sweep: the name of its sweep file.
        axes: these take the place of the file's own.
        search: the number of settings to try for each method, or 0 to train only the defaults.
    """

    makes: str
    budget: str
    sweep: str
    folder: Path
    axes: Axes = field(default_factory=dict)
    search: int = 0

    def arguments(self) -> list[str]:
        axes = (f"{key}={','.join(values)}" for key, values in self.axes.items())
        search = [f"--search={self.search}"] if self.search else []
        return [f"--config={self.sweep}", f"--sweep_dir={self.folder}", *axes, *search]

    @cached_property
    def trials(self) -> list[Trial]:
        """The trials of its grid. In a search, those are the defaults."""
        return make_trials(read_grid([self.sweep], self.axes, {})[0])

    def unfinished(self) -> list[Trial]:
        """Return the trials that have not finished, or for which a search has yet to choose."""
        folder = SweepFolder(self.folder)
        finished = {trial.name for trial in self.trials if folder.status(trial) == "finished"}
        if self.search:
            outcome = read_search(self.folder)
            choices = outcome.choices if outcome else []
            finished &= {choice.default.name for choice in choices if choice.winner}
        return [trial for trial in self.trials if trial.name not in finished]

    def entries(self) -> list[Entry]:
        """Return the entries of its grid, and of a search's winners. Its folder may hold more."""
        names = {trial.name for trial in self.trials}
        entries = read_entries(self.folder, defaults=True)
        return [entry for entry in entries if grid_trial_name(entry) in names]

    def fetch(self) -> None:
        if unfinished := self.unfinished():
            make_data(unfinished[0].config).load()

    def seconds_left(self) -> float:
        if not (trials := self.unfinished()):
            return _STARTING_SECONDS
        config, workers = trials[0].config, Slots.for_grid(trials, None).workers
        images = data_name(config) == "cifar10"
        epoch = _cifar_epoch_seconds(config, workers) if images else _TABLE_EPOCH_SECONDS
        rounds = math.ceil(len(trials) * max(1, self.search) / workers)
        return float(_STARTING_SECONDS + rounds * config["trainer"]["max_epochs"] * epoch)


def grid_trial_name(entry: Entry) -> str:
    """Return the name of an entry's trial or, for a search's winner, that of its defaults."""
    return entry.choice.default.name if entry.choice else entry.run.folder.name


def choose_experiments(
    name: str, makes: tuple[str, str], folder: Path, small: bool
) -> list[Experiment]:
    """The sweep NAME_tables, and NAME_cifar or NAME_cifar_reduced, with what each `makes`."""
    tables = Experiment(makes[0], "full protocol", f"{name}_tables", folder / "tables")
    if torch.cuda.is_available() and not small:
        return [tables, Experiment(makes[1], "full protocol", f"{name}_cifar", folder / "cifar")]
    budget = "reduced budget, as there is no GPU"
    cifar = Experiment(makes[1], budget, f"{name}_cifar_reduced", folder / "cifar_reduced")
    if small:
        tables.budget = cifar.budget = "a small copy"
        tables.axes = {key: [value] for key, value in _SMALL.items()} | {"seed": ["0", "1"]}
        cifar.axes = {key: [value] for key, value in (_SMALL | _SMALL_CIFAR).items()}
    return [tables, cifar]


def _cifar_epoch_seconds(config: Config, workers: int) -> float:
    """From a few timed steps on made-up images, with one worker's share of the machine."""
    trainer, data = make_trainer(config["trainer"]), config["data"]["init_args"]
    schema = Schema(CLASSES.split(), [3, 32, 32], "uint8", [128.0] * 3, [64.0] * 3)
    record = NetworkRecord(
        method=config["method"],
        cost=config["cost"],
        backbone=config["model"]["backbone"],
        whitening=config["model"]["whitening"],
    )
    model = ScoringModule(ModelRecord(data=schema, scorer=record))
    device, threads = trainer.strategy.root_device, torch.get_num_threads()
    images = torch.randint(256, (data["batch_size"], 3, 32, 32), dtype=torch.uint8, device=device)
    network, ends = model.network.to(device), []
    torch.set_num_threads(max(1, threads // workers))
    for _ in range(8):
        with trainer.precision_plugin.forward_context():
            loss = network(images)[0].square().mean()
        loss.backward()
        loss.item()  # waits for a GPU
        ends.append(time.monotonic())
    torch.set_num_threads(threads)
    steps = config["trainer"].get("limit_train_batches") or 50_000 * (1 - data["val_size"]) / len(
        images
    )
    return float(1.15 * steps * (ends[-1] - ends[2]) / 5)  # validating adds about 15%
