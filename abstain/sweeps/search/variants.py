"""The trials of a search: a method's default trial, with the searched keys changed."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from abstain.config import Config
from abstain.config.identity import leaves, trial_name
from abstain.runs.sweep_folder import Trial
from abstain.runtime.errors import AbstainWarning
from abstain.sweeps.inspection import Inspector
from abstain.sweeps.trials import check_devices
from abstain.training.origin import checksums_of
from abstain.training.parts import load_config

_ANY_CONFIG = "plain"  # `load_config` takes nothing from a shipped config if it has a stored one


def values_in(config: Config) -> dict[str, Any]:
    """Return all of a config's values by dotted key, including those at their defaults."""
    return dict(leaves(config, ()))


def group_of(default: Trial) -> str:
    """Return a name that the trials share which differ only in their seed."""
    return trial_name(default.config | {"seed": 0})


class Variants:
    """Makes and checks the trials of one group. Each setting is resolved once, for all seeds."""

    def __init__(self, default: Trial, inspector: Inspector) -> None:
        self.default = default
        self.inspector = inspector
        self._resolved: dict[str, Trial] = {}

    def trial(self, values: Mapping[str, Any], seed: int) -> Trial:
        """Return a setting's trial, or raise `InputError`. The setting's warnings are not shown."""
        key = json.dumps(values)
        if key not in self._resolved:
            with warnings.catch_warnings(action="ignore", category=AbstainWarning):
                self._resolved[key] = self.checked(values)
        resolved = self._resolved[key]
        config = resolved.config | {"seed": seed}
        return replace(resolved, name=trial_name(config), config=config)

    def checked(self, values: Mapping[str, Any]) -> Trial:
        """Return a setting's trial for the default's own seed, and show its warnings."""
        default = self.default
        config = load_config(_ANY_CONFIG, values, stored=default.config)
        check_devices(config)
        asked = sorted({*(default.asked or []), *values})
        trial = Trial(trial_name(config), default.source, config, checksums_of(config), asked=asked)
        self.inspector.check(trial)
        return trial
