"""What only the data can tell about trials. Looking also fetches it, before any job needs it."""

import json
import shlex
from collections.abc import Iterable, Sequence

from abstain.config.imports import search_in
from abstain.data.module import DataModule
from abstain.runs.run import Run
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.errors import InputError
from abstain.training.origin import data_origin
from abstain.training.parts import make_data
from abstain.training.setup import Setup, set_up
from abstain.training.stack.eligibility import stack_key
from abstain.training.unused import warn_of_unused


class Inspector:
    """Reads a small data set once for each seed, and a large one only once."""

    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self._data: dict[tuple[str, int | None], DataModule] = {}
        self._checksums: dict[tuple[str, int], str] = {}
        self._epochs: dict[str, int | None] = {}
        self._stack_keys: dict[str, str | None] = {}

    def check(self, trial: Trial) -> bool:
        """Count a trial's epochs. Return False if the user's code raises, as the trial will."""
        key = json.dumps(trial.config | {"seed": None})
        if key not in self._epochs:
            try:
                self._epochs[key] = sum((setup := self.set_up(trial)).lengths())
                warn_of_unused(trial.config, trial.asked or [], setup)
            except InputError as error:
                raise InputError(f"in the trial {trial.name}: {error}") from None
            except Exception:
                self._epochs[key] = None
        trial.epochs = self._epochs[key] or 1
        return self._epochs[key] is not None

    def stack_key(self, trial: Trial) -> str | None:
        """Return the trial's `stack_key`, which its seed affects only by the data's shapes."""
        if not (data := self.data(trial)).small:
            return None
        schema, sizes = data.corpus.schema, list(map(len, data.corpus.splits))
        shapes = schema.input_shape, schema.classes, list(map(len, schema.edges or ())), sizes
        if (key := json.dumps([trial.config | {"seed": None}, shapes])) not in self._stack_keys:
            self._stack_keys[key] = stack_key(trial.config, self.set_up(trial))
        return self._stack_keys[key]

    def set_up(self, trial: Trial) -> Setup:
        return set_up(trial.config, self.data(trial))

    def data(self, trial: Trial) -> DataModule:
        config = trial.config
        origin = data_origin(config, Run(self.folder.run(trial)))
        legacy_reading = bool(origin and origin.record().legacy_reading)
        search_in(config["import_path"])
        spec = json.dumps([*map(config.get, ("data", "pu", "costs", "expert")), legacy_reading])
        known = self._data.get((spec, config["seed"])) or self._data.get((spec, None))
        if known is None:
            known = make_data(config, like=origin)
            self._data[spec, config["seed"] if known.small else None] = known
        return known

    def refuse_stale(self, held: Iterable[Trial], grid: Sequence[Trial]) -> None:
        """Refuse to mix two versions of a source file or a data set in one sweep folder."""
        folder = self.folder
        code = {name: checksum for trial in grid for name, checksum in trial.code.items()}
        used = {json.dumps(trial.config["data"]) for trial in grid}
        for trial in held:
            if not (run := Run(folder.run(trial))).started:
                continue
            record = run.record()
            data = self._checksum(trial) if json.dumps(trial.config["data"]) in used else None
            shared = {name: code[name] for name in record.sources if name in code}
            if changed := run.changes(data or record.data, shared):
                method = f"method={trial.config['method']['class_path']}"
                raise InputError(
                    f"since {run.folder} was trained, {'; '.join(changed)}. Undo that, give "
                    f"another --sweep_dir, or repeat the trials: abstain sweep --sweep_dir "
                    f"{shlex.quote(str(folder.path))} --rerun {shlex.quote(method)}"
                )

    def _checksum(self, trial: Trial) -> str:
        config = trial.config
        if (key := (json.dumps(config["data"]), config["seed"])) not in self._checksums:
            data = self.data(trial)
            if data.batch_seed != config["seed"]:
                data = make_data(config, like=Run(self.folder.run(trial)))
            self._checksums[key] = data.corpus.checksum
        return self._checksums[key]
