"""A model and its decision rule as one ONNX file."""

import json
import logging
import math
import warnings
from base64 import b64encode
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from abstain import __version__
from abstain.data.schema import raw_example_inputs
from abstain.deploy.output import OUTPUT_COLUMNS
from abstain.deploy.served import FORMAT
from abstain.deploy.trained import TrainedModel, open_model
from abstain.ensemble.tree_operator import CompiledForests
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, RunError, first_sentence, requires_extra
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info
from abstain.tables.columns import Column, token_spans, width
from abstain.tables.text import numbering

MOST_BYTES = 2**31 - 2**24  # of the weights, as one protobuf message ends at 2 GB


class _DecisionGraph(nn.Module):
    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        self.model, self.fused, self.trained = trained.model, trained.fused, trained
        if trained.costs.decides:
            _ = trained.prices.table  # which is cached, and must not be made while tracing

    def forward(self, inputs: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        scores, acceptance = self.model(inputs, self.fused)
        scored = self.trained.scored(scores, acceptance, amounts)
        return self.trained.decided(scored, amounts, details=True)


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
    deciding, example = _DecisionGraph(trained).eval(), raw_example_inputs(trained.schema)
    for name in ("torch.onnx", "torch.export", "onnx_ir", "onnxscript"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    inputs = {"inputs": _made_up(trained, example)}
    if columns := trained.costs.columns:
        inputs["amounts"] = torch.arange(5.0 * len(columns), dtype=torch.float64).view(5, -1)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            expected = deciding(*inputs.values())
            program: Any = torch.onnx.export(
                deciding,
                (example, *(each[:2].clone() for each in list(inputs.values())[1:])),
                input_names=list(inputs),
                output_names=list(expected),
                dynamic_shapes=({0: "batch"},) * len(inputs),
                verbose=False,
            )
            for node in program.model.graph.all_nodes():
                node.metadata_props.clear()  # stack traces, with this machine's paths
            content = _finished(program.model_proto, trained)
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4
            session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            (score,) = session.run(["score"], {name: x.numpy() for name, x in inputs.items()})
    except Exception as error:
        raise RunError(
            f"this model cannot be written as ONNX ({first_sentence(error.__cause__ or error)}). "
            "If its backbone or `acceptance` is your own, build it from plain tensor operations "
            "that branch on no value."
        ) from None
    if not np.allclose(score, expected["score"].numpy(), rtol=1e-2, atol=1e-2):
        raise RunError("onnxruntime gives other scores than torch, so nothing was written.")
    return content


def _finished(model: Any, trained: TrainedModel) -> bytes:
    """Add the trees and the metadata. The outputs for details move into that, as a message."""
    for member in trained.fused.others if trained.fused else ():
        if isinstance(member, CompiledForests):
            member.fill(model.graph)
    details = type(model)()
    details.graph.output.extend(model.graph.output[len(OUTPUT_COLUMNS) :])
    del model.graph.output[len(OUTPUT_COLUMNS) :]
    about = _metadata(trained) | {"details": b64encode(details.SerializeToString()).decode()}
    model.metadata_props.add(key="abstain", value=json.dumps(about))
    return bytes(model.SerializeToString())


def _made_up(trained: TrainedModel, example: Tensor) -> Tensor:
    shape, generator = (5, *example.shape[1:]), torch.Generator().manual_seed(0)
    if not example.is_floating_point():
        top = 256 if example.dtype == torch.uint8 else 1
        return torch.randint(top, shape, generator=generator, dtype=example.dtype)
    if trained.schema.text:
        return _made_up_texts(trained.schema.columns or [], trained.schema.mean or [])
    along = (-1, *[1] * (example.ndim - 2))
    mean, std = trained.schema.mean or [0.0], trained.schema.std or [1.0]
    noise = torch.randn(shape, generator=generator)
    made = torch.tensor(mean).view(along) + torch.tensor(std).view(along) * noise
    if (guard := trained.model.guard) and not guard.direction:  # or all would have one score
        typical = guard.mean + guard.centres[:4] / guard.scale.where(guard.scale > 0, 1)
        made[: len(typical)] = typical.clamp(guard.least, guard.most)
    return made


def _made_up_texts(columns: list[Column], mean: list[float]) -> Tensor:
    """Return average rows, with a few of the first n-grams and tokens."""
    parts = [torch.tensor(mean[: sum(map(width, columns))]).expand(5, -1)]
    for column, _ in token_spans(columns):
        known = min(len(numbering(column["vocabulary"])), 9)
        for size, top in ((column["slots"], known), (column.get("tokens", 0), 9)):
            parts.append(torch.arange(top, top - size, -1.0).clamp(min=0).expand(5, -1).tril(4))
    return torch.cat(parts, 1)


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
        **{key: getattr(schema, key) for key in ("target", "date_order", "scores")},
        "threshold": trained.threshold if math.isfinite(trained.threshold) else None,
        "certificate": trained.certificate and trained.certificate | {"data": None},  # a path
        "guard": trained.limits,
    }
