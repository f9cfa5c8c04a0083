"""From a config's `data` to its DataModule."""

import socket
from contextlib import nullcontext
from functools import partial
from typing import Any

from abstain.data.augment import Augmentation, AugmentedData
from abstain.data.cache import data_folder, fetching
from abstain.data.module import DataModule
from abstain.data.pu import PUData, PURule
from abstain.errors import InputError
from abstain.specs import Spec
from abstain.specs.arguments import build
from abstain.specs.slots import DATA, DATASET, TEST_DATASET, Slot
from abstain.training.config import Config

_DOWNLOAD_TIMEOUT = 60


def make_data(config: Config) -> DataModule:
    spec = config["data"]
    makers = {
        name: partial(_make_dataset, slot, spec["init_args"][name])
        for name, slot in (("dataset", DATASET), ("test_dataset", TEST_DATASET))
        if spec["class_path"] == "dataset" and spec["init_args"].get(name)
    }
    rule = PURule(**config["pu"]) if "pu" in config else None
    positive = rule.names if rule and not rule.labelled else None
    data: DataModule = build(DATA, spec, seed=config["seed"], positive=positive, **makers)
    if "augment" in config and data.augment:
        data = AugmentedData(data, Augmentation(**config["augment"]))
    return PUData(data, rule) if rule else data


def _make_dataset(slot: Slot, spec: Spec) -> Any:
    """torchvision's downloads take no lock and have no timeout, so they get both here."""
    name, arguments = spec["class_path"], spec["init_args"]
    root = {} if "root" in arguments else {"root": str(data_folder())}
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT)
    try:
        with fetching(name) if arguments.get("download") else nullcontext():
            return build(slot, spec, **root)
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
