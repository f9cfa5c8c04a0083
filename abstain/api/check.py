"""`abstain check` as functions. For a method that is an object, there is `check_calibration`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from abstain.config.arguments import build, spec_of
from abstain.config.imports import search_in
from abstain.config.layers import flag_layer
from abstain.config.slots import METHOD
from abstain.evaluation.growth_figure import growth
from abstain.losses.checking.check import CLASSES, check_calibration
from abstain.losses.checking.verdict import Verdict
from abstain.reports.folder import figure_files, replace_made


def check_method(
    name: str, flags: Mapping[str, str], cost: float, classes: Sequence[int]
) -> Verdict:
    """Build a method from its name and its `method.` flags, and test whether it is calibrated."""
    torch.set_num_threads(1)  # on a busy machine, threads with so little to do wait for each other
    search_in([Path.cwd()])
    spec = spec_of(METHOD, flag_layer({"method": name, **flags})["method"])
    return check_calibration(build(METHOD, spec, cost=cost), classes or CLASSES)


def plot_growth(verdict: Verdict, label: str, folder: Path) -> None:
    """Write the plot of a verdict's excess risks."""
    replace_made(folder, figure_files({"growth": growth(verdict.headline(), {label: verdict})}))
