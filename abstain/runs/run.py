"""The one reader of a run folder. It unpickles nothing, and imports only what the user trusts."""

import csv
import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from safetensors import SafetensorError
from safetensors.torch import load

from abstain.config.imports import require_trust, search_for_trusted
from abstain.config.live import is_live
from abstain.config.slots import SCORES
from abstain.config.yaml_text import check_limits
from abstain.data import REVISION
from abstain.decisions.costs import Costs, Prices
from abstain.metrics.summary import METRICS, Outputs
from abstain.runs import layout
from abstain.runs.model import Description, Model
from abstain.runtime.errors import InputError

_RESULT_KEYS = "method cost seed data classes train val test epochs selected_epochs hardware"
_CONFIG_KEYS = "cost seed method data"
_TRAINING_KEYS = "model mend optimizer lr_scheduler trainer wandb import_path"


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def started(self) -> bool:
        return (self.folder / layout.RUN).is_file()

    @property
    def finished(self) -> bool:
        return (self.folder / layout.RESULT).is_file()

    def require_finished(self) -> None:
        if not self.finished:
            raise InputError(
                f"{self.folder} has not finished. Run its `abstain fit` command again to resume it."
                if self.started
                else f"{self.folder} is not a run folder. Give the one that `abstain fit` printed."
            )

    def record(self) -> dict[str, Any]:
        """Return the run's `id`, and the checksums of its `data` and of the user's `sources`."""
        return self._json(layout.RUN, "id", "data", "sources")

    def revision(self) -> int:
        """Return the revision by which it reads its data: today's, unless it began with another."""
        return int(self.record().get("revision", 1)) if self.started else REVISION

    def changes(self, data: str, sources: dict[str, str]) -> list[str]:
        """Return a phrase for each of these checksums that differs from the run's."""
        record = self.record()
        edited = [
            name for name, checksum in sources.items() if record["sources"].get(name) != checksum
        ]
        return [
            *(["the data has changed"] if record["data"] != data else []),
            *(f"the source of {name} has changed" for name in edited),
        ]

    def result(self) -> dict[str, Any]:
        with self._reading(layout.RESULT):
            result = self._json(layout.RESULT, *_RESULT_KEYS.split())
            for split in ("val", "test") if result["test"] else ("val",):
                _holding(result[split], *METRICS, "samples", "never_abstain", "best_threshold")
            return result

    def config(self) -> dict[str, Any]:
        with self._reading(layout.CONFIG) as path:
            check_limits(content := path.read_bytes(), str(path))
            config = _holding(yaml.safe_load(content), *_CONFIG_KEYS.split())
            trained = _holding(config["data"], "class_path", "init_args")["class_path"] != SCORES
            return _holding(config, *_TRAINING_KEYS.split() * trained)

    def prices(self) -> Prices:
        """Return its costs, for all classes of its result."""
        with self._reading(layout.RESULT):
            result, answers = self.result(), self.outputs("val").scores.shape[1]
            return Prices(Costs.of(result), result["classes"], answers)

    def metrics(self) -> list[dict[str, float | None]]:
        if self.finished and not self.result()["epochs"]:
            return []
        with self._reading(layout.METRICS) as path, path.open(newline="", encoding="utf-8") as file:
            header, first, *rows = csv.reader(file)
            cells = ([float(cell) if cell else None for cell in row] for row in (first, *rows))
            return [_holding(dict(zip(header, row, strict=True)), "stage") for row in cells]

    def outputs(self, split: str) -> Outputs:
        with self._reading(layout.OUTPUTS.format(split=split)) as path:
            return Outputs(**load(path.read_bytes()))

    def description(self) -> Description:
        with self._reading(layout.DESCRIPTION):
            return Description.from_json(self._json(layout.DESCRIPTION))

    def model(self, trust: Collection[str] = ()) -> Model:
        description = self.description()
        if trust:
            search_for_trusted(trust, [*self.config().get("import_path", []), str(Path.cwd())])
        require_trust(description.specs(), trust)
        with torch.random.fork_rng([]):  # loading must not move the caller's random numbers
            model = Model(description)
            model.add_encoder()
            model.add_rule()
        weights = self.weights()
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            own = [each["class_path"] for each in description.specs()]
            if any(map(is_live, own)):
                raise InputError(
                    f"the objects that were handed in do not fit the weights of {self.folder}: "
                    f"{str(error).splitlines()[1].strip()[:300]}"
                ) from None
            with self._reading(layout.WEIGHTS):
                raise
        return model.eval()

    def weights(self) -> dict[str, torch.Tensor]:
        with self._reading(layout.WEIGHTS) as path:
            return load(path.read_bytes())

    def seen(self) -> np.ndarray:
        """Return the fingerprints of the training and validation samples, if its data has them."""
        if not (self.folder / layout.SEEN).exists():
            return np.empty(0, np.int64)
        with self._reading(layout.SEEN) as path:
            return load(path.read_bytes())["fingerprints"].numpy()

    def thumbnails(self) -> dict[int, dict[str, str]]:
        if not (self.folder / layout.THUMBNAILS).exists():
            return {}
        with self._reading(layout.THUMBNAILS):
            return {int(row): each for row, each in self._json(layout.THUMBNAILS)["images"].items()}

    def weights_checksum(self) -> str:
        with self._reading(layout.WEIGHTS) as path:
            load(content := path.read_bytes())  # or damaged weights would pass for another model's
            return hashlib.sha256(content).hexdigest()

    def reference(self) -> dict[str, Any] | None:
        """Return how the columns of its training rows are spread, if it has kept that."""
        if not (self.folder / layout.REFERENCE).exists():
            return None
        return self._json(layout.REFERENCE, "rows", "columns")

    def shifts(self) -> dict[str, dict[str, Any]]:
        """Return, by name, the `about` and `metrics` of each further test set."""
        names = sorted(path.stem for path in self.folder.glob(layout.SHIFT.format(name="*")))
        return {x: self._json(layout.SHIFT.format(name=x), "about", "metrics") for x in names}

    def shift_outputs(self, name: str) -> Outputs:
        with self._reading(layout.SHIFT_OUTPUTS.format(name=name)) as path:
            return Outputs(**load(path.read_bytes()))

    def certificate_numbers(self) -> list[int]:
        paths = self.folder.glob(layout.CERTIFICATE.format(number="*"))
        return sorted(int(path.stem) for path in paths if path.stem.isdecimal())

    def certificate(self, number: int) -> dict[str, Any]:
        name = layout.CERTIFICATE.format(number=number)
        certificate = self._json(name, "number", "promise", "threshold", "weights")
        if certificate["weights"] != self.weights_checksum():
            raise InputError(f"{self.folder / name} is for another model. Certify this one.")
        return certificate

    def _json(self, name: str, *keys: str) -> dict[str, Any]:
        with self._reading(name) as path:
            content = _holding(json.loads(path.read_bytes()), "format")
            if content["format"] > layout.FORMAT:
                raise InputError(
                    f"{path} has format {content['format']}, and this version of abstain reads up "
                    f"to {layout.FORMAT}. Upgrade abstain."
                )
            return _holding(content, *keys)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        path = self.folder / name
        mend = "Restore it from a copy, or train again in a new --run_dir."
        try:
            yield path
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"{path} is missing. {mend}") from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        except (
            ValueError,
            LookupError,
            TypeError,
            RuntimeError,
            SafetensorError,
            csv.Error,
            yaml.YAMLError,
        ):
            raise InputError(f"{path} is corrupt. {mend}") from None


def _holding(content: dict[str, Any], *keys: str) -> dict[str, Any]:
    if not isinstance(content, dict) or not set(keys) <= set(content):
        raise KeyError(keys)
    return content
