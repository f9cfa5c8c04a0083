"""A model and its decision rule as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from abstain import __version__
from abstain.decisions.rule import Decision, best_guess
from abstain.deploy.output import OUTPUT_COLUMNS
from abstain.deploy.trained import TrainedModel, open_model
from abstain.runs import layout
from abstain.runs.reader import Run
from abstain.runtime.errors import InputError, RunError, first_sentence, requires_extra
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info

FORMAT = 1
MOST_BYTES = 2**31 - 2**24  # of the weights, as one protobuf message ends at 2 GB


class _DecisionGraph(nn.Module):
    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        self.model, self.trained = trained.model, trained
        if trained.costs.decides:
            _ = trained.prices.table  # which is cached, and must not be made while tracing

    def forward(self, inputs: Tensor, amounts: Tensor | None = None) -> tuple[Tensor, ...]:
        scores, acceptance = self.model(inputs)
        scored = self.trained.scored(scores, acceptance, amounts)
        decision = Decision(scored.answer, self.trained.abstains(scored))
        return decision.prediction, decision.abstain, scored.acceptance, best_guess(scored.scores)


def export_run(run: Run, output: Path | None, certified: bool, trust: Collection[str]) -> Path:
    """Write a run's model to a new file, by default in its folder, and return the path."""
    if output and output.exists():
        raise InputError(f"{output} exists. Move it, or give another --output.")
    model = open_model(run, certified, trust)
    name = f"certified{model.certificate['number']}" if model.certificate else "model"
    path, content = output or run.folder / layout.EXPORT.format(name=name), to_onnx(model)
    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give another --output.") from None
    info(f"Rule: {model.rule}")
    return path


def to_onnx(trained: TrainedModel) -> bytes:
    """Return the ONNX file's bytes, after comparing it with torch on made-up inputs."""
    with requires_extra("onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401

    if not trained.schema.input_shape:
        raise InputError(
            "this model's inputs are not one tensor of a fixed shape, which the export needs. Give "
            "its `network` to torch.onnx.export yourself, with an example."
        )
    if (size := sum(each.nbytes for each in trained.model.state_dict().values())) > MOST_BYTES:
        raise InputError(
            f"this model's weights take {size / 2**30:.1f} GB, and an ONNX file ends at 2 GB. "
            "Serve it through abstain.load, or train a smaller one."
        )
    deciding, example = _DecisionGraph(trained).eval(), trained.schema.raw_example()
    for name in ("torch.onnx", "torch.export", "onnx_ir", "onnxscript"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    inputs = {"inputs": _made_up(trained, example)}
    if columns := trained.costs.columns:
        inputs["amounts"] = torch.arange(5.0 * len(columns), dtype=torch.float64).view(5, -1)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program: Any = torch.onnx.export(
                deciding,
                (example, *(each[:2].clone() for each in list(inputs.values())[1:])),
                input_names=list(inputs),
                output_names=OUTPUT_COLUMNS,
                dynamic_shapes=({0: "batch"},) * len(inputs),
                verbose=False,
            )
            program.model.metadata_props["abstain"] = json.dumps(_metadata(trained))
            for node in program.model.graph.all_nodes():
                node.metadata_props.clear()  # stack traces, with this machine's paths
            content: bytes = program.model_proto.SerializeToString()
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4
            session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            (score,) = session.run(["score"], {name: x.numpy() for name, x in inputs.items()})
            expected = deciding(*inputs.values())[2].numpy()
    except Exception as error:
        raise RunError(
            f"this model cannot be written as ONNX ({first_sentence(error.__cause__ or error)}). "
            "If its backbone or `acceptance` is your own, build it from plain tensor operations "
            "that branch on no value."
        ) from None
    if not np.allclose(score, expected, rtol=1e-2, atol=1e-2):
        raise RunError("onnxruntime gives other scores than torch, so nothing was written.")
    return content


def _made_up(trained: TrainedModel, example: Tensor) -> Tensor:
    shape, generator = (5, *example.shape[1:]), torch.Generator().manual_seed(0)
    if not example.is_floating_point():
        top = 256 if example.dtype == torch.uint8 else 1
        return torch.randint(top, shape, generator=generator, dtype=example.dtype)
    along = (-1, *[1] * (example.ndim - 2))
    mean, std = trained.schema.mean or [0.0], trained.schema.std or [1.0]
    noise = torch.randn(shape, generator=generator)
    return torch.tensor(mean).view(along) + torch.tensor(std).view(along) * noise


def _metadata(trained: TrainedModel) -> dict[str, Any]:
    schema = trained.schema
    return {
        "format": FORMAT,
        "version": __version__,
        "classes": trained.classes,
        "cost": trained.cost,
        "costs": {key: x for key, x in trained.costs.to_dict().items() if key != "file"},
        "amounts": trained.costs.columns,
        "rule": trained.rule,
        "input_shape": schema.raw_shape,
        "columns": schema.columns,
    }
