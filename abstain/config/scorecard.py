"""The settings that a scorecard can have."""

from collections.abc import Collection

from abstain.config import Config
from abstain.config.slots import SCORECARD
from abstain.runtime.errors import InputError

_OTHER_MEMBERS = ("trees", "boosting", "linear", "kernel", "discriminant")


def is_scorecard(config: Config) -> bool:
    return bool(config["method"]["class_path"] == SCORECARD)


def check_scorecard(config: Config, recipes: Collection[str]) -> None:
    """Refuse the settings under which a scorecard's coefficients would not give its answers."""
    if not is_scorecard(config):
        if "scorecard" in recipes:
            raise InputError(
                "a scorecard chooses its own method. To narrow the choice, give some of "
                "--method.candidates [threshold,afterwards,mcs,acs]."
            )
        return
    model = config["model"]
    if config["data"]["class_path"] != "table":
        raise InputError("a scorecard is for a table. Give --data.path FILE --data.target COLUMN.")
    if config["data"]["init_args"]["folds"] == 1:
        raise InputError("a scorecard needs cross-validation. Give --data.folds 2 or more.")
    if model["backbone"]["class_path"] != "linear":
        raise InputError(
            "a scorecard's backbone is linear. For a larger model, use --config table."
        )
    for member in _OTHER_MEMBERS:
        if model[member]:
            raise InputError(f"a scorecard is one linear model. Leave out --model.{member}.")
    if model["confidence"]:
        raise InputError("a scorecard chooses its own rule. Leave out --model.confidence.")
    if "pu" in config:
        raise InputError("a scorecard needs true labels. For PU data, use --config table.")
