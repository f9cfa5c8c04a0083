"""An exported ONNX file as a model."""

import json
from base64 import b64decode
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from abstain.decisions.certificate import Certificate
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.policy import Policy
from abstain.decisions.predictions import UNFAMILIAR_SCORE, Decisions, Predictions
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.inputs import InputBatch
from abstain.deploy.model import Model
from abstain.deploy.origin import Origin
from abstain.runs import migrate
from abstain.runtime.errors import InputError, first_sentence, requires_extra
from abstain.tables.schema import Schema

FORMAT = 1
_DTYPES = {"float": "float32", "double": "float64"}


class OnnxScorer:
    """Runs an exported graph, which holds both a run's scorer and its policy.

    The graph has four outputs, which other programs rely on. The outputs for `--details` are
    described in its metadata, and are added when they are first needed. It keeps the file's
    content, so it can be pickled, and does not depend on the file afterwards.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._content = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        try:
            stored = json.loads(self._session.get_modelmeta().custom_metadata_map["abstain"])
            if stored["format"] > FORMAT:
                raise InputError(f"{path} has format {stored['format']}. Upgrade abstain.")
            self.metadata = migrate.onnx_metadata(stored)
            dtype = self._session.get_inputs()[0].type.removeprefix("tensor(").removesuffix(")")
            known = {x.name: stored[x.name] for x in fields(Schema) if x.name in stored}
            self.schema = Schema(**known, input_dtype=_DTYPES.get(dtype, dtype))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path} is not from `abstain export`. Give one that is.") from None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the sessions, which cannot be pickled. A copy opens its own."""
        sessions = ("_session", "_session_with_details")
        return {name: value for name, value in vars(self).items() if name not in sessions}

    def score(self, inputs: np.ndarray, amounts: np.ndarray | None = None) -> Predictions:
        """Return the final predictions, which no policy has to adjust."""
        outputs = self.run(inputs, amounts, details=True)
        return Predictions(
            logits=np.empty((len(inputs), 0), np.float32),
            answer=outputs["answer"],
            confidence=outputs["score"],
            unfamiliar=outputs["score"] == UNFAMILIAR_SCORE,
            features=inputs if self.schema.columns else None,
            amounts=amounts,
        )

    def run(
        self, inputs: np.ndarray, amounts: np.ndarray | None, details: bool
    ) -> dict[str, np.ndarray]:
        """Return the graph's outputs by name."""
        session = self._session_with_details if details else self._session
        feed = {"inputs": inputs} if amounts is None else {"inputs": inputs, "amounts": amounts}
        if not len(inputs):  # some operators refuse an empty batch
            feed = {name: np.zeros((1, *x.shape[1:]), x.dtype) for name, x in feed.items()}
        outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
        return {output.name: values[: len(inputs)] for output, values in outputs}

    @cached_property
    def _session(self) -> Any:
        return _open_session(self.path, self._content)

    @cached_property
    def _session_with_details(self) -> Any:
        if not self.metadata["details"]:
            raise InputError(
                f"{self.path} is too old for --details, --reasons and --budget. Export it again."
            )
        # Protobuf merges an appended message into the model.
        return _open_session(self.path, self._content + b64decode(self.metadata["details"]))


class ExportedModel(Model):
    """A model whose ONNX graph decides, and whose metadata says how raw data becomes inputs."""

    scorer: OnnxScorer

    def __init__(self, path: Path) -> None:
        scorer = OnnxScorer(path)
        metadata = scorer.metadata
        classes = scorer.schema.classes
        if metadata["certificate"]:
            certificate = Certificate.from_json(metadata["certificate"])
            # The graph's score is already the one that the thresholds are for.
            thresholds = replace(certificate.thresholds(classes), uncalibrated=False)
        else:
            certificate = None
            thresholds = Thresholds(
                -np.inf if metadata["threshold"] is None else metadata["threshold"]
            )
        prices = Prices(Costs(**metadata["costs"]), classes, len(classes))
        super().__init__(scorer.schema, scorer, Policy(prices, thresholds=thresholds), certificate)
        self.path = path
        self.guard_limits = metadata["guard"]
        if metadata["baseline"]:
            self.origin = Origin(metadata["baseline"]["run_id"], path.name)

    @property
    def rule(self) -> str:
        return str(self.scorer.metadata["rule"])

    @property
    def is_certified(self) -> bool:
        return self.rule.startswith("certificate")

    def with_costs(self, costs: Costs | None) -> Self:
        if costs is not None:
            raise InputError(f"{self.path} holds its costs. For others, use the run's folder.")
        return self

    def score(self, batch: InputBatch) -> Predictions:
        return self.scorer.score(batch.inputs, batch.amounts)

    def class_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Without probabilities, the best guess scores 2, the runner-up 1, and other classes 0."""
        # The amounts bear only on the answer, and not on the probabilities.
        amounts = np.zeros((len(inputs), len(self.costs.columns))) if self.costs.columns else None
        outputs = self.scorer.run(inputs, amounts, details=True)
        if "probabilities" in outputs:
            return np.log(outputs["probabilities"].clip(min=np.finfo(np.float64).tiny))
        labels = np.arange(len(self.classes))
        is_first = outputs["best_guess"][:, None] == labels
        is_second = outputs["runner_up"][:, None] == labels
        return 2.0 * is_first + is_second

    def reference(self) -> dict[str, Any] | None:
        baseline = self.scorer.metadata["baseline"]
        return baseline["reference"] if baseline else None

    def decide(self, batch: InputBatch, details: bool = False) -> Decisions:
        """Return the graph's own decisions. Without `details`, a reviewed row's answer is −1."""
        outputs = self.scorer.run(batch.inputs, batch.amounts, details)
        prediction = outputs.pop("prediction")
        score = outputs.pop("score")
        return Decisions(
            answer=outputs.pop("answer", prediction),
            abstain=outputs.pop("abstain"),
            score=score,
            best_guess=outputs.pop("best_guess"),
            unfamiliar=score == UNFAMILIAR_SCORE,
            details=outputs,
        )


def _open_session(path: Path, content: bytes) -> Any:
    """Open a model in onnxruntime. `path` is where it came from, for the error message."""
    with requires_extra("onnx"):
        import onnxruntime
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class
        cause = first_sentence(error).rpartition(": ")[2]
        raise InputError(
            f"{path} is neither a run folder nor a sound ONNX file ({cause})."
        ) from None
