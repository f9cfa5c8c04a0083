"""Checks on trials that need their data. This also downloads the data before any job starts."""

import json
import shlex
from collections.abc import Collection, Sequence

from abstain.config.imports import search_in
from abstain.data.module import DataModule
from abstain.runs.edits import as_trained
from abstain.runs.run import Run
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.errors import InputError
from abstain.sweeps.edits import modules_of
from abstain.training.origin import data_origin, lacks_stored_split, reading_of
from abstain.training.parts import make_data
from abstain.training.setup import Setup, model_key, set_up, with_optimizers
from abstain.training.stack.eligibility import stack_key
from abstain.training.unused import warn_of_unused


class Inspector:
    """Loads the data of trials to check them, and caches the results.

    A small data set is read once for each seed, and a large one only once.
    """

    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self._data: dict[tuple[str, int | None], DataModule] = {}
        self._checksums: dict[tuple[str, int, bool], str] = {}
        self._epochs: dict[str, int | None] = {}
        self._stack_keys: dict[str, str | None] = {}
        self._latest_setup: dict[str, Setup] = {}  # by its `model_key`

    def check(self, trial: Trial) -> bool:
        """Set a trial up to validate it, and store its number of epochs in `trial.epochs`.

        Return False if the user's code raises an exception, as it will again when the trial runs.
        """
        key = json.dumps(trial.config | {"seed": None})
        if key not in self._epochs:
            try:
                setup = self._setup_to_read(trial)
                self._epochs[key] = sum(setup.lengths())
                warn_of_unused(trial.config, trial.asked or [], setup)
                self.stack_key(trial, setup)  # which spares it a second set-up later
            except InputError as error:
                raise InputError(f"in the trial {trial.name}: {error}") from None
            except Exception:
                self._epochs[key] = None
        trial.epochs = self._epochs[key] or 1
        return self._epochs[key] is not None

    def stack_key(self, trial: Trial, setup: Setup | None = None) -> str | None:
        """Return a key that is equal for trials that may share a stack, or None if it cannot stack.

        The seed affects the key only through the data's shapes, so the cache uses those instead.
        """
        data = self.data(trial)
        if not data.small:
            return None
        schema = data.corpus.schema
        sizes = list(map(len, data.corpus.splits))
        shapes = schema.input_shape, schema.classes, list(map(len, schema.edges or ())), sizes
        config = trial.config | {"seed": None, "wandb": None}
        key = json.dumps([config, shapes])
        if key not in self._stack_keys:
            self._stack_keys[key] = stack_key(config, setup or self._setup_to_read(trial))
        return self._stack_keys[key]

    def set_up(self, trial: Trial) -> Setup:
        return set_up(trial.config, self.data(trial))

    def _setup_to_read(self, trial: Trial) -> Setup:
        """Return a setup whose model must not be run, as the trial before may have the same one.

        A search over the optimizer's settings then builds its model once.
        """
        key = model_key(trial.config)
        if key in self._latest_setup:
            return with_optimizers(self._latest_setup[key], trial.config)
        setup = self.set_up(trial)
        self._latest_setup = {key: setup} if setup.is_tiny() else {}
        return setup

    def data(self, trial: Trial) -> DataModule:
        config = trial.config
        origin = data_origin(config, Run(self.folder.run(trial)))
        search_in(config["import_path"])
        settings = map(config.get, ("data", "pu", "costs", "expert", "init_from"))
        spec = json.dumps([*settings, reading_of(origin)])
        data = self._data.get((spec, config["seed"])) or self._data.get((spec, None))
        if data is None:
            data = make_data(config, like=origin)
            self._data[spec, config["seed"] if data.small else None] = data
        return data

    def refuse_stale(
        self, grid: Sequence[Trial], repeated: Sequence[Trial], accepted: Collection[str] = ()
    ) -> None:
        """Raise if a source file or data set has changed since a trial in the folder was trained.

        Only the files and data that `grid` uses are compared, and the `repeated` trials are exempt.
        So are the `accepted` modules. This keeps a sweep folder from mixing two versions unawares.
        """
        folder = self.folder
        existing = folder.read().trials if folder.started else {}
        all_trials = existing | {trial.name: trial for trial in grid}
        repeated_names = {trial.name for trial in repeated}
        code = {name: checksum for trial in grid for name, checksum in trial.code.items()}
        code = {name: checksum for name, checksum in code.items() if name not in accepted}
        grid_data = {json.dumps(trial.config["data"]) for trial in grid}
        for trial in all_trials.values():
            run = Run(folder.run(trial))
            if not run.started or trial.name in repeated_names:
                continue
            record = run.record()
            shares_data = json.dumps(trial.config["data"]) in grid_data
            data_checksum = self._checksum(trial) if shares_data else None
            shared = as_trained(run, {name: code[name] for name in record.sources if name in code})
            changed = run.changes(data_checksum or record.data, shared)
            if changed:
                method = f"method={trial.config['method']['class_path']}"
                edited = [name for name in shared if shared[name] != record.sources[name]]
                raise InputError(
                    f"since {run.folder} was trained, {'; '.join(changed)}. "
                    f"{_how_to_accept(edited, grid)}, give another --sweep_dir, or repeat the "
                    "trials: abstain sweep --sweep_dir "
                    f"{shlex.quote(str(folder.path))} --rerun {shlex.quote(method)}"
                )

    def _checksum(self, trial: Trial) -> str:
        config = trial.config
        run = Run(self.folder.run(trial))
        key = (json.dumps(config["data"]), config["seed"], lacks_stored_split(run))
        if key not in self._checksums:
            data = self.data(trial)
            if data.batch_seed != config["seed"]:
                data = make_data(config, like=run)
            self._checksums[key] = data.corpus.checksum
        return self._checksums[key]


def _how_to_accept(edited: Sequence[str], grid: Sequence[Trial]) -> str:
    """Return the start of the advice on changed sources. Only a module's edit can be accepted."""
    modules = sorted(modules_of(grid).intersection(edited))
    if not modules:
        return "Undo that"
    flags = " ".join(f"--accept_edit {module}" for module in modules)
    return f"If the edit cannot change any result, add {flags}. Otherwise undo it"
