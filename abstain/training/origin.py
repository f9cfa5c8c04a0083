"""Starting from an earlier run, either by extending it or by loading its weights (`init_from`)."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from abstain.config import Config
from abstain.config.identity import differences
from abstain.config.live import CALLBACKS_KEY, is_live, shown_name, without_weights
from abstain.config.sources import source_checksums
from abstain.data.experts import labels_file
from abstain.data.module import Corpus, DataModule
from abstain.deploy.training_rows import TrainingRows
from abstain.runs import layout
from abstain.runs.records import ModelRecord, networks_of
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.scoring.module import ScoringModule
from abstain.scoring.scorer import load_weights
from abstain.tables.checksums import file_checksum, fingerprints
from abstain.tables.schema import Schema

_PREDICTOR = ("network.preprocess.", "network.predictor.")
_HEAD = "network.predictor.head."
_ONE_NETWORK = "init_from is for one network, not an ensemble. Add --data.folds 1."


def with_origin(config: Config) -> Config:
    """Check the run that `init_from` or `extend` names, and add the settings that it implies."""
    if "init_from" in config:
        config = _with_same_split(config, _finished(config["init_from"]).config())
    if "extend" in config:
        earlier = _finished(config["extend"]).config()
        config = extension_of(earlier, config, Path(config["extend"]))
    return config


def config_of(folder: str) -> str:
    """Return the path of a finished run's config."""
    return str(_finished(folder).folder / layout.CONFIG)


def extension_of(earlier: Config, config: Config, folder: Path) -> Config:
    """Return `config` as an extension of the run in `folder`.

    Only its length and its live callbacks may differ.
    """
    if "trainer" not in earlier or "ensemble" in earlier:
        raise InputError(
            f"{folder} cannot be extended: it is made from scores or other runs, and has not "
            "trained."
        )
    before = earlier["trainer"]["max_epochs"]
    epochs = config["trainer"]["max_epochs"]
    if epochs <= before:
        raise InputError(
            f"{folder} has {before} epochs already. Give a higher --trainer.max_epochs, the total."
        )
    history = {"extended_after": [*earlier.get("extended_after", []), before]}
    config = config | {"extend": str(folder.absolute())} | history
    expected = earlier | history | {"trainer": earlier["trainer"] | {"max_epochs": epochs}}
    changed = differences(_without_callbacks(expected), _without_callbacks(config))
    if changed:
        raise InputError(
            f"an extension changes trainer.max_epochs alone, but {'; '.join(changed)}. To go on "
            "with other settings, use --init_from."
        )
    return config


def _without_callbacks(config: Config) -> Config:
    return config | {"trainer": config["trainer"] | {CALLBACKS_KEY: None}}


def earlier_runs(config: Config) -> list[Run]:
    """Return the run that this one extends, and the one whose weights it starts from."""
    return [Run(Path(config[key])) for key in ("extend", "init_from") if key in config]


def data_origin(config: Config, run: Run) -> Run | None:
    """Return the run that this one must read its data like, or None for a new start.

    That is `run` itself if it has started, and otherwise the earlier run that it builds on.
    """
    return run if run.started else next(iter(earlier_runs(config)), None)


def lacks_stored_split(run: Run | None) -> bool:
    """Return whether there is a run whose split must be computed again, as its release did."""
    return run is not None and run.split() is None


def inherited_columns(config: Config, like: Run | None) -> Schema:
    """Return the schema whose encoding of a table a run with `init_from` must use.

    A finished run has it in its own model, and so no longer needs the run that it started from.
    """
    run = like if like and like.finished else Run(Path(config["init_from"]))
    return _network_record(run).data


def reading_of(origin: Run | None) -> tuple[bool, ...]:
    """Return a key that is equal for runs which read data in the same release's way."""
    if origin is None:
        return False, False, False, False
    record = origin.record()
    return (
        record.legacy_reading,
        record.keeps_rare_values,
        record.encodes_held_out,
        lacks_stored_split(origin),
    )


def checksums_of(config: Config) -> dict[str, str]:
    """Return checksums of the user's source files, the `init_from` run and the expert's labels."""
    checksums = source_checksums(config)
    if "init_from" in config:
        checksums[config["init_from"]] = Run(Path(config["init_from"])).checksum()
    labels_name = config.get("expert", {}).get("labels")
    if labels_name:
        checksums[labels_name] = file_checksum([labels_file(labels_name)])
    return checksums


def inherited_schema(config: Config, data: DataModule) -> Schema:
    """Return the schema with the scaling that the weights of `init_from` were trained for."""
    corpus = data.corpus
    if "init_from" not in config:
        return corpus.schema
    run = Run(Path(config["init_from"]))
    record = _network_record(run)
    if corpus.folds:
        raise InputError(_ONE_NETWORK)
    _refuse_leak(run, corpus)
    current = corpus.schema
    earlier = record.data
    if earlier.columns != current.columns or earlier.input_shape[:1] != current.input_shape[:1]:
        raise InputError(
            f"{run.folder} was trained on other columns or channels, or on another split of them. "
            "Give the data settings of its config.yaml."
        )
    if earlier.classes != current.classes and "freeze" in config:
        raise InputError(f"{run.folder} has other classes, so its predictor cannot stay frozen.")
    _refuse_learnt_rows(run, data)
    return replace(current, mean=earlier.mean, std=earlier.std, edges=earlier.edges)


def load_initial_weights(config: Config, model: ScoringModule) -> str:
    """Load the weights of `init_from` into `model`, and return a note on what was loaded."""
    run = Run(Path(config["init_from"]))
    record = run.model_record()
    saved = load_weights(run)
    state = model.state_dict()
    same_classes = record.data.classes == model.schema.classes
    names = {name for name in (*saved, *state) if name.startswith(_PREDICTOR)}
    if not same_classes:
        names = {name for name in names if not name.startswith(_HEAD)}
    for name in sorted(names):
        saved_shape = list(saved[name].shape) if name in saved else "absent"
        model_shape = list(state[name].shape) if name in state else "absent"
        if saved_shape != model_shape:
            raise InputError(
                f"{run.folder} has another backbone: {name} is {saved_shape} there, and "
                f"{model_shape} here. Give the model settings of its config.yaml."
            )
    parts = "predictor" if same_classes else "backbone"
    (earlier,) = networks_of(record.scorer)
    current = model.network_record
    earlier_backbone = without_weights(earlier.backbone["class_path"])
    current_backbone = without_weights(current.backbone["class_path"])
    if is_live(earlier_backbone) and earlier_backbone != current_backbone:
        warn(
            f"this backbone's code or settings are not those of {shown_name(earlier_backbone)} in "
            f"{run.folder}, so the weights from there may not suit it."
        )
    same_method = earlier.method["class_path"] == current.method["class_path"]
    same_rejector = all(
        getattr(earlier, name) == getattr(current, name)
        for name in ("rejector", "rejector_backbone", "rejector_gap")
    )
    if same_classes and same_method and same_rejector and "freeze" not in config:
        rest = [f"surrogate.{name}" for name, _ in model.surrogate.named_parameters()]
        rest += [name for name in state if name.startswith("network.rejector.")]
        names |= {name for name in rest if name in saved and saved[name].shape == state[name].shape}
        parts = "weights"
    model.load_state_dict({name: saved[name] for name in names}, strict=False)
    frozen = ", frozen" if "freeze" in config else ""
    return f"It starts from the {parts} of {run.folder}{frozen}."


def _finished(folder: str) -> Run:
    run = Run(Path(folder))
    run.require_finished()
    return run


def _network_record(run: Run) -> ModelRecord:
    """Return the record of a run's model, which must be one network."""
    record = run.model_record()
    if record.scorer.kind == "columns":
        raise InputError(f"{run.folder} has no network, as it is a run from scores.")
    if record.scorer.kind != "network":
        raise InputError(_ONE_NETWORK)
    return record


def _with_same_split(config: Config, earlier: Config) -> Config:
    """Reuse the earlier run's data seed, so that its training rows do not become test rows."""
    data = config["data"]
    earlier_data = earlier["data"]
    if "seed" in data or data["class_path"] != earlier_data["class_path"]:
        return config
    return config | {"data": data | {"seed": earlier_data.get("seed", earlier["seed"])}}


def _refuse_leak(run: Run, corpus: Corpus) -> None:
    """Raise an error if the earlier run has learnt from any test row of `corpus`."""
    if run.record().data != corpus.checksum:
        return
    held_out = run.outputs("test").index if run.result()["test"] else np.empty(0)
    seen = int((~np.isin(corpus.splits.test.numpy(), held_out)).sum())
    if seen:
        raise InputError(
            f"{run.folder} has learnt from {seen:,} of this run's test rows. To keep its split, "
            "leave out --data.seed, and give the same --data.test_size as it had."
        )


def _refuse_learnt_rows(run: Run, data: DataModule) -> None:
    """Look for the earlier run's rows in another table. Refuse them as test rows, or else warn."""
    corpus = data.corpus
    if not corpus.schema.columns or run.record().data == corpus.checksum:
        return
    training_rows = TrainingRows.of(run)

    def count_learnt(rows: Tensor) -> int:
        hashes = fingerprints(next(data.raw_inputs([rows])).cpu().numpy())
        return int(training_rows.among(np.isin(hashes, training_rows.hashes)).rows.sum())

    tested = count_learnt(corpus.splits.test)
    if tested:
        raise InputError(
            f"{run.folder} has learnt from {tested:,} of this run's test rows. Give only new rows, "
            "or test on new ones with --data.test_path."
        )
    validated = count_learnt(corpus.splits.val)
    if validated:
        warn(
            f"{run.folder} has learnt from {validated:,} of this run's validation rows, so the "
            "rule may refuse too little."
        )
