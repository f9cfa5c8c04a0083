"""An exported ONNX file as a model. It imports neither torch nor Lightning."""

import json
import re
from base64 import b64decode
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from abstain.deploy.inputs import InputBatch
from abstain.deploy.output import Decided
from abstain.deploy.predictor import Predictor
from abstain.runtime.errors import InputError, first_sentence, requires_extra
from abstain.tables.schema import Schema

FORMAT = 1
_DTYPES = {"float": "float32", "double": "float64"}


class ServedModel(Predictor):
    """The file's graph holds the rule, and its metadata how raw data becomes inputs."""

    def __init__(self, path: Path) -> None:
        self.path, self._plain = path, _session(path)
        try:
            about = json.loads(self._plain.get_modelmeta().custom_metadata_map["abstain"])
            if about["format"] > FORMAT:
                raise InputError(f"{path} has format {about['format']}. Upgrade abstain.")
            self.classes, self.cost, self.rule = about["classes"], about["cost"], about["rule"]
            dtype = self._plain.get_inputs()[0].type.removeprefix("tensor(").removesuffix(")")
            known = {each.name: about[each.name] for each in fields(Schema) if each.name in about}
            self.schema = Schema(**known, input_dtype=_DTYPES.get(dtype, dtype))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path} is not from `abstain export`. Give one that is.") from None
        self.amounts, self.limits = about.get("amounts", []), about.get("guard")
        self.certificate, self._more = about.get("certificate"), b64decode(about.get("details", ""))
        self.is_certified = self.rule.startswith("certificate")
        spelt = re.search(r"<= (\S+)\.$", self.rule)  # all that a file of release 0.1.0 has of it
        threshold = about.get("threshold", spelt and spelt[1])
        self.threshold = float("-inf" if threshold is None else threshold)
        self._stamp = path.stat().st_mtime_ns

    def decide(self, part: InputBatch, details: bool) -> Decided:
        session, rows = self._detailed if details else self._plain, len(part.index)
        given: dict[str, Any] = {"inputs": part.inputs} | (
            {"amounts": part.amounts} if self.amounts else {}
        )
        if not rows:  # which not all operators take
            given = {k: np.zeros((1, *x.shape[1:]), x.dtype) for k, x in given.items()}
        found = zip(session.get_outputs(), session.run(None, given), strict=True)
        return {each.name: values[:rows] for each, values in found}

    def repriced(self, cost: float | None, costs: Any) -> Self:
        if cost is not None or costs is not None:
            raise InputError(f"{self.path} holds its costs. For others, use the run's folder.")
        return self

    @cached_property
    def _detailed(self) -> Any:
        """The graph with more outputs. It has only four, which callers may be unpacking."""
        if not self._more:
            raise InputError(f"{self.path} is too old for --details and --budget. Export it again.")
        if not self.path.is_file() or self.path.stat().st_mtime_ns != self._stamp:
            raise InputError(f"{self.path} has changed since it was loaded. Load it again.")
        return _session(self.path, self._more)


def _session(path: Path, more: bytes = b"") -> Any:
    """Open the file. Protobuf merges a message that follows another into it."""
    with requires_extra("onnx"):
        import onnxruntime
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        source = path.read_bytes() + more if more else path
        return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    except Exception as error:  # its own, which share no base class
        cause = first_sentence(error).rpartition(": ")[2]
        raise InputError(
            f"{path} is neither a run folder nor a sound ONNX file ({cause})."
        ) from None
