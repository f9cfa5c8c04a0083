"""From a config's `risk` and `pu` to the risk that a run minimises."""

from abstain.errors import InputError
from abstain.losses.risks import Risk, mean_risk
from abstain.specs.arguments import build
from abstain.specs.slots import RISK
from abstain.training.config import Config


def make_risk(config: Config) -> Risk:
    name, pu = config.get("risk", {}).get("class_path", "mean"), config.get("pu")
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
