"""Loading a config, and building the data, risk and optimizers that it describes."""

import socket
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from abstain.config import Config, Spec
from abstain.config.arguments import build
from abstain.config.identity import data_name
from abstain.config.live import is_live, shown_name
from abstain.config.resolve import resolve
from abstain.config.sections import Augment, Expert, PURule
from abstain.config.slots import DATA, DATASET, METHOD, RISK, TEST_DATASET, Slot
from abstain.data.cache import data_folder, download_lock
from abstain.data.custom.module import CustomData
from abstain.data.datasets import DatasetModule
from abstain.data.experts import ExpertData
from abstain.data.held_out import HeldOutData
from abstain.data.images.augment import AugmentedData
from abstain.data.module import DataModule
from abstain.data.noise import LabelNoise
from abstain.data.own import OwnData
from abstain.data.pu import PUData
from abstain.data.tabular.inherited import InheritedColumns
from abstain.data.tabular.table import Table
from abstain.decisions.costs import Costs
from abstain.losses.deferral import Deferring
from abstain.losses.risks import Risk, mean_risk
from abstain.losses.surrogate import Surrogate, cost_of, overrides
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.scoring.module import method_cost, method_spec
from abstain.tables.files import FrameTable
from abstain.tables.image_files import load_image
from abstain.training.optimizers import Optimizers
from abstain.training.origin import inherited_columns, lacks_stored_split, with_origin

_DOWNLOAD_TIMEOUT = 60


def load_config(name: str, flags: Mapping[str, Any], stored: Config | None = None) -> Config:
    """Resolve a config, and let each of its classes check its arguments. It reads no data.

    Args:
        stored: a run's saved config, to use instead of the built-in recipe.
    """
    config = with_origin(resolve(name, flags, stored))
    method = build(METHOD, method_spec(config), cost=method_cost(config))
    _check_expert(config, method)
    if "costs" in config and Costs.of(config).needs_probabilities:
        _require_probabilities(config, method)
    elif is_live(config["method"]["class_path"]):
        cost_is_set = "cost" in flags or "costs" in config
        config = _with_method_cost(config, cost_of(method), cost_is_set)
    make_risk(config)
    make_data(config)
    make_optimizers(config).check()
    return config


def _with_method_cost(config: Config, cost: float, cost_is_set: bool) -> Config:
    """Use the cost of a method object as the run's cost. Raise if the user has set another."""
    if cost == float(f"{method_cost(config):.7g}"):
        return config
    if cost_is_set:
        raise InputError(
            f"the method has a cost of {cost}, and cost is {method_cost(config):g}. Leave one out, "
            "or give a class or function that takes `cost`."
        )
    return config | {"cost": cost}


def _check_expert(config: Config, method: Surrogate) -> None:
    costs = Costs.of(config)
    if "expert" not in config and isinstance(method, Deferring):
        raise InputError(
            f"{shown_name(config['method']['class_path'])} defers to an expert. Name one with "
            "--expert.column, --expert.labels or --expert.classes."
        )
    if "expert" in config and (costs.needs_probabilities or costs.reviewer_error):
        raise InputError(
            "an expert needs one price for all mistakes, a fee below that price, and no "
            "reviewer_error. Give the expert's fee as --cost."
        )


def _require_probabilities(config: Config, method: Surrogate) -> None:
    name = shown_name(config["method"]["class_path"])
    losses = [method, *(stage.loss for stage in method.stages())]
    if name == "ce":
        raise InputError("ce never abstains. For the same loss with a rule, use --method chow.")
    if not all(overrides(loss, "log_probabilities") for loss in losses):
        raise InputError(
            f"the theory of {name} knows only the 0-1-c loss: one price for all mistakes, and a "
            "lower one for a review. These costs need probabilities: use --method chow or auto."
        )
    if "pu" in config:
        raise InputError(
            "these costs need calibrated probabilities, and so true labels, which PU data lacks. "
            "Give one price for all mistakes, and a lower one for a review."
        )


def make_optimizers(config: Config) -> Optimizers:
    clipped = bool(config["trainer"].get("gradient_clip_val"))
    return Optimizers(config["optimizer"], config["lr_scheduler"], clipped)


def make_data(
    config: Config, like: Run | None = None, table: FrameTable | None = None
) -> DataModule:
    """Build the DataModule. It reads nothing yet.

    Args:
        like: an earlier run to read the data in the same way as. If that run has the same data
            settings, its stored split is reused too.
        table: a table in memory, to use instead of the file that the config names.
    """
    legacy_reading = bool(like and like.record().legacy_reading)
    spec = config["data"]
    makers = {
        name: partial(_make_dataset, slot, spec["init_args"][name], legacy_reading)
        for name, slot in (("dataset", DATASET), ("test_dataset", TEST_DATASET))
        if spec["class_path"] == "dataset" and spec["init_args"].get(name)
    }
    rule = PURule(**config["pu"]) if "pu" in config else None
    positive = rule.names if rule and not rule.labelled else None
    seed = spec.get("seed", config["seed"])
    data = build(DATA, spec, seed=seed, positive=positive, **makers)
    if not isinstance(data, DataModule):
        data = CustomData(data, data_name(config), seed)
    if rule and (isinstance(data, CustomData) or "label_noise" in spec):
        raise InputError(
            "pu.positive cannot be combined with label noise or with a DataModule of your own. "
            "Leave it out, or name a Dataset as --data."
        )
    data.amount_columns = Costs.of(config).columns if "costs" in config else []
    if data.amount_columns and not isinstance(data, Table):
        raise InputError(
            f"the costs depend on the column {data.amount_columns[0]!r}, which needs --config "
            "table or --config scores."
        )
    expert = Expert(**config["expert"]) if "expert" in config else None
    _check_label_options(config, data, expert)
    data.batch_seed = config["seed"]
    data.expert_column = expert.column if expert else None
    data.noise = LabelNoise(spec["label_noise"], seed) if "label_noise" in spec else None
    if isinstance(data, Table):
        # Class rates use the table's true labels. A run with PU data, label noise or held-out
        # classes must not learn from those.
        data.class_rates = not (rule or data.noise or "held_out" in spec)
        data.in_memory = table
    data.legacy_reading = legacy_reading
    data.keeps_rare_values = bool(like and like.record().keeps_rare_values)
    data.encodes_held_out = bool(like and like.record().encodes_held_out)
    data.held_out_classes = spec.get("held_out")
    data.accelerator = str(config["trainer"]["accelerator"])
    if like and _splits_alike(like.config(), config):
        data.stored_split = like.split()
    if lacks_stored_split(like):
        _split_as_earlier_releases(data)
    if isinstance(data, DatasetModule) and "test_dataset" in makers:
        _compare_datasets(data, spec["init_args"]["dataset"], spec["init_args"]["test_dataset"])
    if isinstance(data, Table) and "init_from" in config:
        data = InheritedColumns(data, inherited_columns(config, like))
    if "augment" in config and data.augment:
        data = AugmentedData(data, Augment(**config["augment"]))
    if expert and not expert.column:
        data = ExpertData(data, expert)
    if "held_out" in spec:
        data = HeldOutData(data, spec["held_out"])
    return PUData(data, rule) if rule else data


def _split_as_earlier_releases(data: DataModule) -> None:
    """Let the split leave a class without a training row, as it could before runs stored it."""
    if isinstance(data, OwnData):
        data.scheme = data.scheme._replace(trains_every_class=False)
    elif isinstance(data, DatasetModule):
        data.trains_every_class = False


def _splits_alike(one: Config, other: Config) -> bool:
    """Return whether two configs ask for the same split of the same data."""
    settings = [{"seed": config["seed"]} | config["data"] for config in (one, other)]
    return settings[0] == settings[1] and one.get("pu") == other.get("pu")


def _check_label_options(config: Config, data: DataModule, expert: Expert | None) -> None:
    """Refuse PU labels, an expert or held-out classes if they clash, or do not suit the data."""
    held_out = "held_out" in config["data"]
    options = {"pu.positive": "pu" in config, "an expert": expert, "data.held_out": held_out}
    in_use = [name for name, is_set in options.items() if is_set]
    if len(in_use) > 1:
        raise InputError(f"{in_use[0]} cannot be combined with {in_use[1]}. Leave one out.")
    if isinstance(data, CustomData) and (held_out or (expert and not expert.column)):
        raise InputError(
            "a DataModule of your own chooses its rows and labels itself, so it takes neither "
            "data.held_out nor any expert but --expert.column. Or name a Dataset as --data."
        )
    if expert and expert.column and not isinstance(data, Table | CustomData):
        raise InputError(
            f"--expert.column {expert.column} needs --config table, or a DataModule of your own."
        )


def _compare_datasets(data: DatasetModule, train: Spec, test: Spec) -> None:
    """Record on `data` which arguments its two Datasets share and which differ, if of one class."""
    if train["class_path"] == test["class_path"]:
        train_args = train["init_args"]
        test_args = test["init_args"]
        data.differing = {
            key for key in train_args | test_args if train_args.get(key) != test_args.get(key)
        }
        data.shared = {
            key: value
            for key, value in test_args.items()
            if key not in data.differing and value is not None
        }


def _make_dataset(slot: Slot, spec: Spec, legacy_reading: bool) -> Any:
    """Build a Dataset, with the lock and the timeout that torchvision's downloads lack."""
    name = spec["class_path"]
    arguments = spec["init_args"]
    root = {} if "root" in arguments else {"root": str(data_folder())}
    use_our_loader = (
        not legacy_reading and name.endswith(".ImageFolder") and "loader" not in arguments
    )
    loader = {"loader": load_image} if use_our_loader else {}
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT)
    try:
        with download_lock(name) if arguments.get("download") else nullcontext():
            return build(slot, spec, **root, **loader)
    except Exception as error:
        if isinstance(error, InputError) or not name.startswith("torchvision."):
            raise  # an error in the user's own code keeps its traceback
        key = f"--{slot.key}"
        raise InputError(
            f"{name} could not be opened ({' '.join(str(error).split())}). Put its files in "
            f"{(arguments | root)['root']}, name their folder with {key}.root, or fetch them with "
            f"{key}.download true."
        ) from None
    finally:
        socket.setdefaulttimeout(timeout)


def make_risk(config: Config) -> Risk:
    """Build the risk, which reduces per-sample losses, and check that it suits the labels."""
    name = config.get("risk", {}).get("class_path", "mean")
    pu = config.get("pu")
    if not pu and name in ("upu", "nnpu", "pn"):
        raise InputError(
            f"--risk {name} needs --pu.positive CLASS, and --pu.prior P: the share of all rows "
            "that is truly positive."
        )
    if pu and (name == "mean" or (name == "pn") != bool(pu["negatives"])):
        raise InputError(
            f"--risk {name} does not suit these rows. Use nnpu or upu with unlabelled rows, and "
            "pn with --pu.negatives."
        )
    if name == "mean":
        return mean_risk
    risk: Risk = build(RISK, config["risk"], prior=pu["prior"] if pu else None)
    return risk
