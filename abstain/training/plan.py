"""What a method needs: its stages, its kind of rejector, and where the mend applies."""

from dataclasses import dataclass, replace
from typing import Any

from abstain.config.sections import Mend
from abstain.losses.probing import Sample, is_per_sample, learning_parts, rejector_decides
from abstain.losses.surrogate import PARTS, Stage, Surrogate, overrides
from abstain.networks.network import RejectorKind


@dataclass(frozen=True)
class Plan:
    """How a method trains, and how that departs from the paper.

    Args:
        trains: the parts that learn in each stage. DDP fails on one that gets no gradient. A stage
            with none is left out, as its predictor is frozen.
        may_collapse: for each stage, whether the predictor learns beside a rejector that decides
            by itself. The mend is for those alone: a rejector that is weighed against the scores
            has to see more than their gaps.
        per_sample: whether the loss is `forward` alone, which an ensemble needs.
    """

    trains: list[tuple[str, ...]]
    may_collapse: list[bool]
    rejector: RejectorKind | None
    mend: Mend | None
    departures: list[str]
    per_sample: bool

    def stages(self, surrogate: Surrogate) -> list[Stage]:
        pairs = list(zip(surrogate.stages(), self.trains, strict=True))
        left = [replace(stage, trains=trains) for stage, trains in pairs if trains]
        return left or [replace(pairs[-1][0], trains=("rejector",))]  # which tunes the rule


def make_plan(
    surrogate: Surrogate,
    classes: int,
    mend: Mend,
    rejector: Any,
    frozen: bool = False,
    sample: Sample | None = None,
    own_backbone: bool = False,
) -> Plan:
    """Probe a method for its needs.

    Args:
        rejector: the value of `model.rejector`.
        frozen: whether the predictor is frozen.
        own_backbone: whether `model.rejector_backbone` is set, which overrules `rejector`.
    """
    trains = learning_parts(surrogate, classes, sample)
    joint = [set(parts) == set(PARTS) for parts in trains]
    may_collapse = [each and rejector_decides(surrogate, classes) for each in joint]
    usual: RejectorKind = "features" if any(joint) else "separate"
    if frozen:
        trains = [tuple(part for part in parts if part != "predictor") for parts in trains]
        may_collapse = [False] * len(trains)
    mended = any(may_collapse) and mend.enabled

    if not any("rejector" in parts for parts in trains):
        rejector = None
    elif own_backbone:
        rejector = usual = "separate"
    elif overrides(surrogate, "build_rejector"):
        rejector = usual = "features"
    elif rejector == "auto":
        rejector = "scores" if mended else usual

    departures = surrogate.departures()
    if mended and mend.cross_entropy:
        fading = ", fading to 0" if mend.fade else ""
        departures.append(
            f"The loss has a cross-entropy term added (weight {mend.cross_entropy:g}{fading}). "
            "The calibration theorems do not cover it, and it shifts the threshold. "
            "--mend.enabled false gives the paper's exact objective."
        )
    if rejector not in (None, usual):
        departures.append(f"The rejector reads {_READS[rejector]}, not {_READS[usual]}.")
    per_sample = is_per_sample(surrogate, classes)
    return Plan(trains, may_collapse, rejector, mend if mended else None, departures, per_sample)


_READS = {
    "features": "the predictor's features",
    "scores": "the gaps between the top scores",
    "separate": "a backbone of its own",
}
