"""A model and its decision rule as one ONNX file."""

import json
import logging
import math
import textwrap
import warnings
from base64 import b64encode
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from abstain import __version__
from abstain.data.schema import raw_example_inputs
from abstain.deploy.exported import FORMAT
from abstain.deploy.inputs import InputBatch
from abstain.deploy.monitor.baseline import Baseline
from abstain.deploy.output import OUTPUT_COLUMNS
from abstain.deploy.run_model import RunModel
from abstain.ensembles.tree_operator import CompiledForests
from abstain.exporting.contents import describe_contents
from abstain.exporting.graph import ModelGraph
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, RunError, first_sentence, requires_extra
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info
from abstain.scoring.loading import open_model
from abstain.scoring.scorer import TorchScorer
from abstain.tables.columns import Column, token_spans, width
from abstain.tables.text import numbering

MOST_BYTES = 2**31 - 2**24  # of the weights, since one protobuf message ends at 2 GB
_TRIAL_ROWS = 5


def export_run(run: Run, output: Path | None, certified: bool, trust: Collection[str]) -> Path:
    """Write a run's model to a new file, by default in its folder, and return the path."""
    if output and output.exists():
        raise InputError(f"{output} exists. Move it, or give another --output.")
    model = open_model(run, certified, trust)
    name = f"certified{model.certificate.number}" if model.certificate else "model"
    path = output or run.folder / layout.EXPORT.format(name=name)
    baseline = Baseline.of(run, model.policy.thresholds)
    content = to_onnx(model, baseline)
    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give another --output.") from None
    info(f"Rule: {model.rule}")
    info(textwrap.fill(describe_contents(run, model, baseline), 100))
    return path


def to_onnx(model: RunModel, baseline: Baseline | None = None) -> bytes:
    """Return the ONNX file's bytes, after trying it against the model on made-up inputs."""
    with requires_extra("onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401

    _require_exportable(model)
    for name in ("torch.onnx", "torch.export", "onnx_ir", "onnxscript"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    inputs = {"inputs": _made_up_inputs(model)}
    if model.costs.columns:
        count = _TRIAL_ROWS * len(model.costs.columns)
        inputs["amounts"] = torch.arange(count, dtype=torch.float64).view(_TRIAL_ROWS, -1)
    arrays = {name: values.numpy() for name, values in inputs.items()}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            content = _serialised(_traced(model, inputs), model, baseline)
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4
            session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            (score,) = session.run(["score"], arrays)
    except Exception as error:
        raise RunError(
            f"this model cannot be written as ONNX ({first_sentence(error.__cause__ or error)}). "
            "If its backbone or `acceptance` is your own, build it from plain tensor operations "
            "that branch on no value."
        ) from None
    batch = InputBatch(arrays["inputs"], pd.RangeIndex(_TRIAL_ROWS), amounts=arrays.get("amounts"))
    if not np.allclose(score, model.decide(batch).score, rtol=1e-2, atol=1e-2):
        raise RunError("onnxruntime gives other scores than torch, so nothing was written.")
    return content


def _require_exportable(model: RunModel) -> None:
    if not model.schema.input_shape:
        raise InputError(
            "this model's inputs are not one tensor of a fixed shape, which the export needs. Give "
            "its `network` to torch.onnx.export yourself, with an example."
        )
    if not isinstance(model.scorer, TorchScorer):
        return
    size = sum(weight.nbytes for weight in model.scorer.module.state_dict().values())
    if size > MOST_BYTES:
        raise InputError(
            f"this model's weights take {size / 2**30:.1f} GB, and an ONNX file ends at 2 GB. "
            "Serve it through abstain.load, or train a smaller one."
        )


def _traced(model: RunModel, inputs: dict[str, Tensor]) -> Any:
    """Return the model's graph as an ONNX message, with all the outputs of `--details`."""
    graph = ModelGraph(model).eval()
    examples = [raw_example_inputs(model.schema)]
    if "amounts" in inputs:
        examples.append(inputs["amounts"][: len(examples[0])].clone())
    program: Any = torch.onnx.export(
        graph,
        tuple(examples),
        input_names=list(inputs),
        output_names=list(graph(*inputs.values())),
        dynamic_shapes=({0: "batch"},) * len(inputs),
        verbose=False,
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # which hold stack traces, with the exporting machine's paths
    return program.model_proto


def _serialised(message: Any, model: RunModel, baseline: Baseline | None) -> bytes:
    """Add the trees and the metadata. The outputs for `--details` move into the metadata."""
    if isinstance(model.scorer, TorchScorer) and model.scorer.fused:
        for member in model.scorer.fused.others:
            if isinstance(member, CompiledForests):
                member.fill(message.graph)
    details = type(message)()
    details.graph.output.extend(message.graph.output[len(OUTPUT_COLUMNS) :])
    del message.graph.output[len(OUTPUT_COLUMNS) :]
    metadata = _metadata(model) | {
        "details": b64encode(details.SerializeToString()).decode(),
        "baseline": baseline and baseline.model_dump(),
    }
    message.metadata_props.add(key="abstain", value=json.dumps(metadata))
    return bytes(message.SerializeToString())


def _made_up_inputs(model: RunModel) -> Tensor:
    """Return a few plausible rows, on which the file is tried."""
    schema = model.schema
    example = raw_example_inputs(schema)
    shape = (_TRIAL_ROWS, *example.shape[1:])
    generator = torch.Generator().manual_seed(0)
    if not example.is_floating_point():
        top = 256 if example.dtype == torch.uint8 else 1
        return torch.randint(top, shape, generator=generator, dtype=example.dtype)
    if schema.text:
        return _made_up_texts(schema.columns or [], schema.mean or [])
    by_channel = (-1, *[1] * (example.ndim - 2))
    mean = torch.tensor(schema.mean or [0.0]).view(by_channel)
    std = torch.tensor(schema.std or [1.0]).view(by_channel)
    inputs = mean + std * torch.randn(shape, generator=generator)
    guard = model.policy.guard
    if guard and not guard.by_direction:  # random rows would all be unfamiliar, and score alike
        typical = guard.mean + guard.centres[:4] / np.where(guard.scale > 0, guard.scale, 1)
        inputs[: len(typical)] = torch.tensor(typical.clip(guard.least, guard.most))
    return inputs


def _made_up_texts(columns: list[Column], mean: list[float]) -> Tensor:
    """Return average rows, with a few of the first n-grams and tokens."""
    parts = [torch.tensor(mean[: sum(map(width, columns))]).expand(_TRIAL_ROWS, -1)]
    for column, _ in token_spans(columns):
        known = min(len(numbering(column["vocabulary"])), 9)
        for size, top in ((column["slots"], known), (column.get("tokens", 0), 9)):
            parts.append(
                torch.arange(top, top - size, -1.0).clamp(min=0).expand(_TRIAL_ROWS, -1).tril(4)
            )
    return torch.cat(parts, 1)


def _metadata(model: RunModel) -> dict[str, Any]:
    schema = model.schema
    certificate = model.certificate and model.certificate.to_json() | {"data": None}  # a path
    return {
        "format": FORMAT,
        "version": __version__,
        "classes": model.classes,
        "cost": model.cost,
        "costs": {key: value for key, value in model.costs.to_dict().items() if key != "file"},
        "amounts": model.costs.columns,
        "rule": model.rule,
        "input_shape": schema.raw_shape,
        "columns": schema.columns,
        "target": schema.target,
        "date_order": schema.date_order,
        "scores": schema.scores,
        "amount_columns": schema.amount_columns,
        "threshold": model.threshold if math.isfinite(model.threshold) else None,
        "certificate": certificate,
        "guard": model.guard_limits,
    }
