"""Upgrading what earlier releases stored. It happens in memory; their files are never rewritten.

Format 1 is that of releases 0.1.0 and 0.2.0. It kept the decision rule inside the model: its
settings in model.json, and its arrays among the weights.
"""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from abstain.decisions.costs import Costs
from abstain.decisions.policy import rule_on_probabilities
from abstain.decisions.sampling import Doubt

Json = dict[str, Any]
T = TypeVar("T")

_POST_HOC_THRESHOLD = "confidence.threshold"
_POLICY_KEYS = ("calibration.", "guard.", _POST_HOC_THRESHOLD)
_NETWORK_KEYS = "method cost backbone rejector whitening mirror headless features rows"
_BLEND_KEYS = "folds trees random_forest boosting linear kernel discriminant"


def run_record(stored: Json, config: Json) -> Json:
    """Upgrade run.json of format 1, which left the run's kind to its config."""
    if "updated" in config:
        kind = "updated"
    elif "ensemble" in config:
        kind = "ensemble"
    elif config["data"]["class_path"] == "scores":
        kind = "scores"
    else:
        kind = "trained"
    return stored | {"kind": kind, "legacy_reading": stored.get("revision", 1) == 1}


def model_record(stored: Json) -> Json:
    """Upgrade model.json of format 1, which described every kind of scorer with the same fields."""
    return {
        "data": _schema(stored["data"]),
        "scorer": _scorer(stored),
        "post_hoc": stored.get("confidence"),
    }


def policy_record(model: Json, arrays: Mapping[str, np.ndarray]) -> Json:
    """Return the policy.json that is implied by model.json of format 1 and its policy arrays."""
    costs = Costs.of(model)
    calibrated = model.get("calibrated", False)
    return {
        "costs": model.get("costs") or {"review": model["cost"]},
        "rule": rule_on_probabilities(costs) if calibrated else "confidence",
        "offset": model.get("threshold", 0.0) + float(arrays.get(_POST_HOC_THRESHOLD, 0.0)),
        "calibrated": calibrated,
        "guarded": model.get("guard", False),
        "has_expert": model.get("expert", False),
    }


def is_policy_key(key: str) -> bool:
    """Return whether this key of a format 1 weights file belongs to the policy."""
    return key.startswith(_POLICY_KEYS)


def scorer_weights(state: Mapping[str, T], prefix: str = "") -> dict[str, T]:
    """Drop the policy's keys from stored weights, or from a checkpoint's part under `prefix`."""
    policy_keys = tuple(prefix + key for key in _POLICY_KEYS)
    return {key: value for key, value in state.items() if not key.startswith(policy_keys)}


def outputs(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add the `answer`, which format 1 left out where it is the class with the highest score."""
    if "answer" in arrays:
        return arrays
    return arrays | {"answer": arrays["scores"].argmax(1)}


def doubt_on_outputs(arrays: Mapping[str, np.ndarray], config: Json) -> Doubt | None:
    """Return a doubt for the outputs of format 1 if they came in groups, which it did not store."""
    if "group" in arrays or not config["data"]["init_args"].get("group_column"):
        return None
    return Doubt(
        "groups",
        "An earlier release made this run, and did not store which rows belong to one group. Give "
        "its table as INPUT; the rows that it has learnt from are then left out.",
    )


def certificate(stored: Json, grouped: bool) -> Json:
    """Upgrade a certificate of format 1, which counted the rows of a `grouped` run as independent.

    In release 0.1.0 it held one promise and one threshold.
    """
    upgraded = {"uncalibrated": False, "outdated": grouped} | stored
    if "promises" in stored:
        return upgraded
    kinds = [kind for kind in ("max_error", "max_rejection") if kind in stored]
    promises = [{"kind": kind, "limit": stored[kind], "class": None} for kind in kinds]
    return upgraded | {"promises": promises, "thresholds": {}}


def monitor_state(stored: Json) -> Json:
    """Upgrade a monitor's state.

    Format 1 held totals and digests, and no cases. The first states of format 2 lack the cases'
    column `segment`, in which 0 means that the segment is unknown.
    """
    if stored["format"] == 1:
        earlier = {"evidence": stored["evidence"], "batches": stored["batches"]}
        return {"owner": stored["owner"], "id_column": None, "cases": None, "earlier": earlier}
    unknown_segments = [0] * len(stored["cases"]["inputs"])
    return stored | {"cases": {"segment": unknown_segments} | stored["cases"]}


def onnx_metadata(stored: Json) -> Json:
    """Fill in what the ONNX files of earlier releases lack.

    Release 0.1.0 kept its threshold and its certificate only as words, in `rule`.
    """
    defaults: Json = {"certificate": None, "guard": None, "details": "", "baseline": None}
    defaults |= {"costs": {"review": stored["cost"]}}
    if "threshold" not in stored:
        spelt = re.search(r"<= (\S+)\.$", stored["rule"])
        defaults["threshold"] = float(spelt[1]) if spelt else None
    upgraded = defaults | stored
    if upgraded["certificate"]:
        upgraded["certificate"] = certificate(upgraded["certificate"], grouped=False)
    return upgraded


def _schema(stored: Json) -> Json:
    """Drop the mark by which a column could be absent from new data.

    A run from scores is opened with today's scorer, which knows the mark of a row with no score.
    """
    if stored.get("scores"):
        stored = stored | {"scores": stored["scores"] | {"knows_no_score": True}}
    if not stored.get("columns"):
        return stored
    columns = [{key: x[key] for key in x if key != "optional"} for x in stored["columns"]]
    return stored | {"columns": columns}


def _scorer(stored: Json) -> Json:
    if stored["data"].get("scores"):
        return {"kind": "columns"}
    if stored.get("members"):
        members = [
            {"data": _schema(x["data"]), "scorer": _scorer(x), "calibrated": x["calibrated"]}
            for x in stored["members"]
        ]
        return {"kind": "mean", "members": members}
    network = {"kind": "network"} | _picked(stored, _NETWORK_KEYS)
    if stored.get("folds"):
        return {"kind": "blend", "network": network} | _picked(stored, _BLEND_KEYS)
    return network


def _picked(stored: Json, keys: str) -> Json:
    return {key: stored[key] for key in keys.split() if key in stored}
