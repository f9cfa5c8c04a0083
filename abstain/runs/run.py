"""A run folder. Reading one unpickles nothing and imports none of the code that it names."""

import csv
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load

from abstain.config import Config
from abstain.config.identity import differences
from abstain.config.slots import UNTRAINED
from abstain.config.yaml_text import check_limits
from abstain.decisions.certificate import Certificate
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.policy import Policy
from abstain.decisions.sample import LabelledSample
from abstain.decisions.sampling import Doubt
from abstain.decisions.summary import METRICS
from abstain.runs import layout, migrate
from abstain.runs.policies import unpack_policy
from abstain.runs.records import ModelRecord, PolicyRecord, RunKind, RunRecord
from abstain.runs.writer import RunContents, RunWriter, dump_sample, lock_run
from abstain.runtime.errors import InputError
from abstain.runtime.locks import Lock

_RESULT_KEYS = "method cost seed data classes train val test epochs selected_epochs hardware"
_CONFIG_KEYS = "cost seed method data"
_TRAINING_KEYS = "model mend optimizer lr_scheduler trainer wandb import_path"
# What reading a damaged file may raise.
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    SafetensorError,
    csv.Error,
    yaml.YAMLError,
)


class Run:
    """The folder of one run, which need not exist yet. Each method reads its file anew."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def started(self) -> bool:
        return (self.folder / layout.RUN).is_file()

    @property
    def finished(self) -> bool:
        return (self.folder / layout.RESULT).is_file()

    def require_finished(self) -> None:
        if self.finished:
            return
        if self.started:
            raise InputError(
                f"{self.folder} has not finished. Run its `abstain fit` command again to resume it."
            )
        raise InputError(
            f"{self.folder} is not a run folder. Give the one that `abstain fit` printed."
        )

    # Making runs

    @contextmanager
    def create(
        self, config: Config, record: RunRecord, split: Mapping[str, np.ndarray] | None = None
    ) -> Iterator[RunWriter]:
        """Lock the folder and start the run in it. If this same run has begun there, resume it."""
        with lock_run(self.folder) as writer:
            if self.started:
                self.require_same(config, record.data, record.sources)
            else:
                writer.start(config, record, split)
            yield writer

    def derive(
        self,
        folder: Path,
        kind: RunKind,
        config: Config,
        contents: RunContents,
        sources: Mapping[str, str] | None = None,
        other_parents: Sequence["Run"] = (),
        updated_on: Sequence[str] = (),
    ) -> "Run":
        """Write a run that is made from this one without training, unless `folder` has it already.

        Args:
            sources: checksums of what the new run depends on, besides this run's sources.
            updated_on: checksums of the files that only the new run has learnt from.
        """
        parent = self.record()
        record = RunRecord(
            kind=kind,
            data=parent.data,
            sources={**parent.sources, **(sources or {})},
            parents=[parent.id, *(run.record().id for run in other_parents)],
            ancestors=[x for run in (self, *other_parents) for x in run.record().lineage[1:]],
            updated_on=[*parent.updated_on, *updated_on],
            legacy_reading=parent.legacy_reading,
            keeps_rare_values=parent.keeps_rare_values,
            encodes_held_out=parent.encodes_held_out,
        )
        derived = Run(folder)
        with derived.create(config, record, self.split()) as writer:
            if not derived.finished:
                if contents.result["epochs"]:
                    writer.inherit_epochs(self.metrics_file())
                writer.finish(contents)
        return derived

    def require_same(self, config: Config, data: str, sources: Mapping[str, str]) -> None:
        """Refuse a config, data or source files other than those that the run began with."""
        changes = differences(self.config(), config) or self.changes(data, sources)
        if changes:
            raise InputError(
                f"{self.folder} holds another run: {'; '.join(changes)}. "
                "Undo that to go on with it, or give another --run_dir."
            )

    def changes(self, data: str, sources: Mapping[str, str]) -> list[str]:
        """Return a phrase for each of these checksums that differs from the run's."""
        record = self.record()
        changes = ["the data has changed"] if record.data != data else []
        for name, checksum in sources.items():
            if record.sources.get(name) != checksum:
                changes.append(f"the source of {name} has changed")
        return changes

    # What it is, and how it did

    def record(self) -> RunRecord:
        with self.reading(layout.RUN):
            stored = self._json(layout.RUN, "id")
            if stored["format"] == 1:
                stored = migrate.run_record(stored, self.config())
            return RunRecord.model_validate(stored)

    def is_from_earlier_release(self) -> bool:
        return bool(self._json(layout.RUN)["format"] < layout.FORMAT)

    def config(self) -> Config:
        with self.reading(layout.CONFIG) as path:
            content = path.read_bytes()
            check_limits(content, str(path))
            config = _with_keys(yaml.safe_load(content), *_CONFIG_KEYS.split())
            if _with_keys(config["data"], "class_path", "init_args")["class_path"] not in UNTRAINED:
                _with_keys(config, *_TRAINING_KEYS.split())
            arguments = config["data"]["init_args"]
            for key in ("path", "test_path"):
                if isinstance(arguments.get(key), str):
                    arguments[key] = self._moved_along(arguments[key])
            return config

    def split(self) -> dict[str, np.ndarray] | None:
        """Return the row numbers of each split and fold, if the run has stored them."""
        return self._arrays(layout.SPLIT) if (self.folder / layout.SPLIT).exists() else None

    def result(self) -> dict[str, Any]:
        with self.reading(layout.RESULT):
            result = self._json(layout.RESULT, *_RESULT_KEYS.split())
            for split in ("val", "test") if result["test"] else ("val",):
                _with_keys(result[split], *METRICS, "samples", "never_abstain", "best_threshold")
            return result

    def prices(self) -> Prices:
        """Return its costs, for the model's classes and any that only its test rows have."""
        with self.reading(layout.RESULT):
            result = self.result()
            answers = self.outputs("val").predictions.logits.shape[1]
            return Prices(Costs.of(result), result["classes"], answers)

    def metrics(self) -> list[dict[str, float | None]]:
        """Return the rows of metrics.csv."""
        if self.finished and not self.result()["epochs"]:
            return []
        with self.reading(layout.METRICS) as path, path.open(newline="", encoding="utf-8") as file:
            header, first, *rows = csv.reader(file)
            cells = ([float(cell) if cell else None for cell in row] for row in (first, *rows))
            return [_with_keys(dict(zip(header, row, strict=True)), "stage") for row in cells]

    def metrics_file(self) -> bytes:
        """Return metrics.csv as it is, after checking that it can be read."""
        self.metrics()
        return (self.folder / layout.METRICS).read_bytes()

    def outputs(self, split: str) -> LabelledSample:
        """Return the model's final predictions on "val" or "test", with the truth."""
        return self._sample(layout.OUTPUTS.format(split=split))

    def unlabelled(self) -> np.ndarray | None:
        """Return the log-probabilities of the rows of `data.unlabelled`, if it had any."""
        if not (self.folder / layout.UNLABELLED).exists():
            return None
        with self.reading(layout.UNLABELLED):
            return self._arrays(layout.UNLABELLED)["uncalibrated"]

    def group_column(self) -> str | None:
        """Return the column that says which rows belong together, if its data has one."""
        return self.config()["data"]["init_args"].get("group_column")

    def seen(self) -> np.ndarray:
        """Return the hashes of the training and validation rows, if its data has them."""
        if not (self.folder / layout.SEEN).exists():
            return np.empty(0, np.int64)
        with self.reading(layout.SEEN):
            return self._arrays(layout.SEEN)["fingerprints"]

    def thumbnails(self) -> dict[int, dict[str, str]]:
        if not (self.folder / layout.THUMBNAILS).exists():
            return {}
        with self.reading(layout.THUMBNAILS):
            stored = self._json(layout.THUMBNAILS)["images"]
            return {int(row): thumbnail for row, thumbnail in stored.items()}

    def reference(self) -> dict[str, Any] | None:
        """Return the distribution of each column in its training rows, if it has kept that."""
        if not (self.folder / layout.REFERENCE).exists():
            return None
        return self._json(layout.REFERENCE, "rows", "columns")

    # Its model

    def model_record(self) -> ModelRecord:
        with self.reading(layout.MODEL):
            stored = self._json(layout.MODEL)
            if stored["format"] == 1:
                stored = migrate.model_record(stored)
            return ModelRecord.model_validate(stored)

    def policy(self, model: ModelRecord | None = None) -> Policy:
        """Return the run's own policy. Give its `model_record` if that has been read already."""
        schema = (model or self.model_record()).data
        if self._has_format_1_model():
            arrays = self.weight_arrays(migrate.is_policy_key)
            with self.reading(layout.WEIGHTS):
                stored = migrate.policy_record(self._json(layout.MODEL), arrays)
                return unpack_policy(PolicyRecord.model_validate(stored), arrays, schema)
        with self.reading(layout.POLICY):
            record = PolicyRecord.model_validate(self._json(layout.POLICY))
        with self.reading(layout.POLICY_ARRAYS):
            has_arrays = record.calibrated or record.guarded
            arrays = self._arrays(layout.POLICY_ARRAYS) if has_arrays else {}
            return unpack_policy(record, arrays, schema)

    def weight_arrays(self, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
        """Return the weights whose key passes the test `wanted`, without reading the others."""
        with self.reading(layout.WEIGHTS) as path, safe_open(path, framework="numpy") as file:
            return {key: file.get_tensor(key) for key in file.keys() if wanted(key)}  # noqa: SIM118

    def checksum(self) -> str:
        """Return the checksum of the weights and the policy, which together make its decisions."""
        self.weight_arrays(lambda _: False)  # or damaged weights would pass for another model's
        names = [layout.WEIGHTS]
        if not self._has_format_1_model():
            self.policy()
            names += [layout.POLICY, layout.POLICY_ARRAYS]
        digest = hashlib.sha256()
        for name in names:
            if (self.folder / name).exists():
                digest.update((self.folder / name).read_bytes())
        return digest.hexdigest()

    # What later commands add to it

    def shifts(self) -> dict[str, dict[str, Any]]:
        """Return, by name, the `about` and `metrics` of each further test set."""
        names = sorted(path.stem for path in self.folder.glob(layout.SHIFT.format(name="*")))
        return {x: self._json(layout.SHIFT.format(name=x), "about", "metrics") for x in names}

    def shift_outputs(self, name: str) -> LabelledSample:
        return self._sample(layout.SHIFT_OUTPUTS.format(name=name))

    def add_shift(self, name: str, outputs: LabelledSample, record: dict[str, Any]) -> None:
        """Store the model's outputs on a further test set, and then their record."""
        with self._adding("Test") as writer:
            writer.write(layout.SHIFT_OUTPUTS.format(name=name), dump_sample(outputs))
            writer.write_json(layout.SHIFT.format(name=name), record)

    def certificate_numbers(self) -> list[int]:
        paths = self.folder.glob(layout.CERTIFICATE.format(number="*"))
        return sorted(int(path.stem) for path in paths if path.stem.isdecimal())

    def latest_certificate(self) -> Certificate:
        numbers = self.certificate_numbers()
        if not numbers:
            raise InputError(
                f"{self.folder} has no certificate. Make one with `abstain certify`, or leave out "
                "--certified."
            )
        return self.certificate(numbers[-1])

    def certificate(self, number: int) -> Certificate:
        name = layout.CERTIFICATE.format(number=number)
        with self.reading(name) as path:
            stored = self._json(name, "weights")
            if stored["weights"] != self.checksum():
                raise InputError(
                    f"{path} was made for another model. Run `abstain certify` on this run."
                )
            if stored["format"] == 1:
                stored = migrate.certificate(stored, grouped=bool(self.group_column()))
            return Certificate.from_json(stored)

    def add_certificate(self, certificate: Certificate) -> Certificate:
        """Store a certificate under the next number, bound to this model, and return it."""
        with self._adding("Certify") as writer:
            number = max(self.certificate_numbers(), default=0) + 1
            evidence = certificate.evidence | {"weights": self.checksum()}
            stored = replace(certificate, number=number, evidence=evidence)
            writer.write_json(layout.CERTIFICATE.format(number=number), stored.to_json())
        return stored

    # Reading its files

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Yield the path of one of its files, and turn any failure to read it into a message."""
        path = self.folder / name
        advice = "Restore it from a copy, or train again in a new --run_dir."
        try:
            yield path
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"{path} is missing. {advice}") from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror or error}.") from None
        except _DAMAGE:
            raise InputError(f"{path} is corrupt. {advice}") from None

    def _json(self, name: str, *keys: str) -> dict[str, Any]:
        with self.reading(name) as path:
            content = _with_keys(json.loads(path.read_bytes()), "format")
            if content["format"] > layout.FORMAT:
                raise InputError(
                    f"{path} has format {content['format']}, and this version of abstain reads up "
                    f"to {layout.FORMAT}. Upgrade abstain."
                )
            return _with_keys(content, *keys)

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        with self.reading(name) as path:
            return load(path.read_bytes())

    def _sample(self, name: str) -> LabelledSample:
        arrays = self._arrays(name)
        with self.reading(name) as path, safe_open(path, framework="numpy") as file:
            stored = (file.metadata() or {}).get("doubt")
            doubt = Doubt(*json.loads(stored)) if stored else None
            if not doubt and self.started and self.is_from_earlier_release():
                doubt = migrate.doubt_on_outputs(arrays, self.config())
            return LabelledSample.from_arrays(migrate.outputs(arrays), doubt)

    def _moved_along(self, path: str) -> str:
        """Return where a table is now, if an update wrote it into this folder before that moved."""
        inside = Path(path).parts[-3:]
        moved = self.folder.joinpath(*inside)
        is_own_table = inside[:1] == (layout.DATA,) and moved.is_file()
        return str(moved.absolute()) if is_own_table and not Path(path).exists() else path

    def _has_format_1_model(self) -> bool:
        return (
            not (self.folder / layout.POLICY).exists() and self._json(layout.MODEL)["format"] == 1
        )

    @contextmanager
    def _adding(self, verb: str) -> Iterator[RunWriter]:
        try:
            with Lock(self.folder / layout.LOCK):
                yield RunWriter(self.folder)
        except OSError as error:
            raise InputError(
                f"cannot write to {self.folder}: {error.strerror}. {verb} a copy of the run."
            ) from None


def _with_keys(content: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return a mapping that has all these keys, or raise what `Run.reading` reports as damage."""
    if not isinstance(content, dict) or not set(keys) <= set(content):
        raise KeyError(keys)
    return content
