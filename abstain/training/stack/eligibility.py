"""Which runs can train as one stack, and how much memory each member needs.

Runs are stacked only if that changes their results by no more than rounding.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from abstain.config import Config, Spec
from abstain.losses.surrogate import Surrogate, overrides
from abstain.metrics.samples import NetworkOutputs
from abstain.networks.network import outputs_for_decision
from abstain.scoring.module import ScoringModule
from abstain.training.setup import Setup
from abstain.training.stack.rates import MEMBER_SETTINGS
from abstain.training.stack.sharing import formula_of
from abstain.training.stack.stack import Stack

_PROBED_ROWS = 32
# These update each weight separately. Adafactor, Muon and LBFGS would mix the members.
_OPTIMIZERS = {"Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "NAdam", "RAdam", "RMSprop", "SGD"}
# Clipping by norm, callbacks and loggers would see all members as one model.
_TRAINER_KEYS = {
    "accelerator",
    "accumulate_grad_batches",
    "deterministic",
    "devices",
    "enable_progress_bar",
    "limit_train_batches",
    "limit_val_batches",
    "max_epochs",
    "precision",
    "weight_averaging",
}


def stack_key(config: Config, setup: Setup) -> str | None:
    """Return a key that is equal for runs that may share a stack, or None if this one cannot."""
    corpus = setup.data.corpus
    schedule = (config["lr_scheduler"] or {}).get("class_path", "")
    if not (
        setup.data.small
        and any(setup.plan.trains)
        and not {"extend", "expert"} & set(config)
        and not corpus.folds
        and not any(overrides(stage.loss, "training_loss") for stage in setup.stages())
        and config["optimizer"]["class_path"] in _OPTIMIZERS
        and not setup.optimizers.backbone
        and schedule != "ReduceLROnPlateau"
        and "." not in schedule
        and set(config["trainer"]) <= _TRAINER_KEYS
        and config["trainer"]["devices"] == 1
        and config["trainer"]["precision"] != "16-mixed"  # one overflow would skip the step of all
    ):
        return None
    method = setup.model.surrogate
    optimizer = config["optimizer"]
    shared: Config = {key: value for key, value in config.items() if key not in ("cost", "seed")}
    shared["optimizer"] = _mask_arguments(optimizer, lambda key, _: key in MEMBER_SETTINGS)
    shared["method"] = _mask_arguments(config["method"], lambda _, value: isinstance(value, float))
    must_match: nn.Module = setup.model  # the module whose tensor shapes must be equal
    if [stage.loss for stage in setup.stages()] == [method] and formula_of(method):
        shared["method"]["class_path"] = repr(type(method).forward)
        must_match = setup.model.network
    shapes = [list(tensor.shape) for tensor in must_match.state_dict().values()]
    stages = [(stage.trains, stage.rows, stage.epochs) for stage in setup.stages()]
    plan = setup.plan.rejector, setup.plan.may_collapse
    return json.dumps([shared, shapes, stages, plan, list(map(len, corpus.splits))], sort_keys=True)


def _mask_arguments(spec: Spec, may_differ: Callable[[str, Any], bool]) -> Spec:
    """Return the spec with a placeholder for each argument that may differ among members."""
    arguments = spec["init_args"].items()
    return spec | {"init_args": {k: "any" if may_differ(k, v) else v for k, v in arguments}}


def can_stack(setups: Sequence[Setup]) -> bool:
    """Return whether runs with one `stack_key` give the same results on a batch stacked as alone.

    The trial detects dropout, a branch on a tensor, and a setting that a loss needs as a Python
    number. It changes the state of the models, so do not train them afterwards.
    """
    first = setups[0]
    models = [setup.model for setup in setups]
    batch = next(first.data.sample_batches(_PROBED_ROWS))._replace(risk=first.risk)
    logits = torch.randn(batch.size, len(first.data.corpus.schema.classes))
    random_outputs = NetworkOutputs(logits, torch.randn(batch.size), *batch[1:3])

    def for_all(values: Tensor) -> Tensor:
        return values.expand(len(models), *values.shape)

    def rule(loss: Surrogate, logits: Tensor, rejector: Tensor) -> tuple[Tensor, ...]:
        losses = [loss(logits, rejector, batch.target)] if first.plan.per_sample else []
        return loss.acceptance(logits, rejector), *losses

    def alone(model: ScoringModule, loss: Surrogate) -> tuple[Tensor, ...]:
        loss.tune(*random_outputs[:3], first.risk)
        output = model.network(batch.inputs)
        steps = [loss.objective(output, batch) for _ in range(2)]  # a loss may keep state
        deciding = outputs_for_decision(loss, output)
        return *output[:2], *deciding, *steps, *rule(loss, *random_outputs[:2])

    def together(stack: Stack) -> tuple[Tensor, ...]:
        predictions = NetworkOutputs(*map(for_all, random_outputs))
        stack.tune(predictions, first.risk)
        batches = batch._replace(
            inputs=for_all(batch.inputs), target=predictions.target, index=predictions.index
        )
        output = stack(batches.inputs)
        steps = [stack.objectives(stack.loss, output, batches)[0] for _ in range(2)]
        steps[1].sum().backward()
        rules = stack.losses.map(partial(rule, stack.loss), *predictions[:2])
        return *output[:2], *stack.decision_outputs(output), *steps, *rules

    for stages in zip(*map(Setup.stages, setups), strict=True):
        losses = [stage.loss for stage in stages]
        try:
            stacked = together(Stack(models, losses))
            expected = tuple(map(torch.stack, zip(*map(alone, models, losses), strict=True)))
            torch.testing.assert_close(stacked, expected, rtol=1e-4, atol=1e-5)
        except Exception:  # if it is the user's mistake, the lone run will report it
            return False
    return True


def member_bytes(setup: Setup) -> int:
    """Return an upper estimate of the bytes of memory that one more member of a stack needs."""
    rows = max(setup.data.batch_size, setup.data.val_dataloader().batch_size)
    inputs = setup.data.inputs_of(setup.data.corpus.splits.train[:rows])
    activation_bytes: list[int] = []

    def record_size(tensor: Tensor) -> Tensor:
        activation_bytes.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        logits = setup.model.network(inputs).scores
    # The weights, their gradient, two moments, the best so far, and the copies made to save them.
    weight_bytes = 12 * sum(tensor.nbytes for tensor in setup.model.state_dict().values())
    row_bytes = inputs[0].nbytes + 2 * logits[0].nbytes + 64
    return weight_bytes + 2 * sum(activation_bytes) + row_bytes * len(setup.data.corpus.targets)
