"""What a method needs: its stages, its kind of rejector, and where the mend applies."""

from dataclasses import dataclass, replace
from typing import Any

from abstain.config.sections import Mend
from abstain.losses.probing import learning_parts, rejector_decides
from abstain.losses.surrogate import PARTS, Stage, Surrogate
from abstain.models.network import RejectorKind


@dataclass(frozen=True)
class Plan:
    """How a method trains, and how that departs from the paper.

    Args:
        trains: the parts that learn in each stage. DDP fails on one that gets no gradient.
        may_collapse: for each stage, whether the predictor learns beside a rejector that decides
            by itself. The mend is for those alone: a rejector that is weighed against the scores
            has to see more than their gaps.
    """

    trains: list[tuple[str, ...]]
    may_collapse: list[bool]
    rejector: RejectorKind | None
    mend: Mend | None
    departures: list[str]

    def stages(self, surrogate: Surrogate) -> list[Stage]:
        pairs = zip(surrogate.stages(), self.trains, strict=True)
        return [replace(stage, trains=trains) for stage, trains in pairs]


def make_plan(surrogate: Surrogate, classes: int, mend: Mend, rejector: Any) -> Plan:
    """Probe a method for its needs. `rejector` is the config's `model.rejector`."""
    trains = learning_parts(surrogate, classes)
    joint = [set(parts) == set(PARTS) for parts in trains]
    may_collapse = [each and rejector_decides(surrogate, classes) for each in joint]
    usual: RejectorKind = "features" if any(joint) else "separate"
    mended = any(may_collapse) and mend.enabled

    if not any("rejector" in parts for parts in trains):
        rejector = None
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
    return Plan(trains, may_collapse, rejector, mend if mended else None, departures)


_READS = {
    "features": "the predictor's features",
    "scores": "the gaps between the top scores",
    "separate": "a backbone of its own",
}
