"""Whether runs can train as one stack, with no change but rounding, and what a member weighs."""

import json
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from abstain.config import Config
from abstain.losses.surrogate import Surrogate
from abstain.runs.model import Model
from abstain.training.setup import Setup
from abstain.training.stack.module import Stack

# These treat each weight by itself. Adafactor, Muon and LBFGS would mix the members.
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
    """Return a key that is equal for runs that may share a stack, or None for a lone run."""
    corpus = setup.data.corpus
    schedule = (config["lr_scheduler"] or {}).get("class_path", "")
    if not (
        setup.data.small
        and setup.plan.per_sample
        and any(setup.plan.trains)
        and not {"extend", "expert"} & set(config)
        and not corpus.folds
        and config["optimizer"]["class_path"] in _OPTIMIZERS
        and schedule != "ReduceLROnPlateau"
        and "." not in schedule
        and set(config["trainer"]) <= _TRAINER_KEYS
        and config["trainer"]["devices"] == 1
        and config["trainer"]["precision"] != "16-mixed"  # one overflow would skip the step of all
    ):
        return None
    shared: Config = {key: value for key, value in config.items() if key not in ("cost", "seed")}
    shapes = [list(each.shape) for each in setup.model.state_dict().values()]
    stages = [(each.trains, each.rows, each.epochs) for each in setup.stages()]
    return json.dumps([shared, shapes, stages, list(map(len, corpus.splits))], sort_keys=True)


def can_stack(setups: Sequence[Setup]) -> bool:
    """Try these runs of one `stack_key` on a batch, stacked and alone. It spoils their models.

    That finds dropout, a branch on a tensor, and a cost which a loss keeps as a Python number.
    """
    inputs, target = _batch(setups[0], rows=16)
    scores = torch.randn(len(target), len(setups[0].data.corpus.schema.classes))
    rejector = torch.randn(len(target))

    def probe(model: Model, loss: Surrogate) -> tuple[Tensor, ...]:
        own = model.network(inputs)[:2]
        losses = loss(scores, rejector, target), loss(*own, target)
        return *own, *losses, loss.acceptance(scores, rejector)

    models = [each.model for each in setups]
    for stages in zip(*map(Setup.stages, setups), strict=True):
        losses = [stage.loss for stage in stages]
        try:
            stack = Stack(models, losses)
            stacked = stack.map(partial(probe, stack.model, stack.loss))
            torch.stack([each.sum() for each in stacked[2:4]]).sum().backward()
            alone = tuple(map(torch.stack, zip(*map(probe, models, losses), strict=True)))
            torch.testing.assert_close(stacked, alone, rtol=1e-4, atol=1e-5)
        except Exception:  # if it is the user's mistake, the lone run will report it
            return False
    return True


def member_bytes(setup: Setup) -> int:
    """Estimate, from above, the memory that each further member of a stack needs."""
    rows = max(setup.data.batch_size, setup.data.val_dataloader().batch_size)
    inputs, _ = _batch(setup, rows)
    kept: list[int] = []

    def keep(tensor: Tensor) -> Tensor:
        kept.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        scores = setup.model.network(inputs).scores
    # The weights, their gradient, two moments, the best so far, and the copies made to save them.
    weights = 12 * sum(each.nbytes for each in setup.model.state_dict().values())
    sample = inputs[0].nbytes + 2 * scores[0].nbytes + 64
    return weights + 2 * sum(kept) + sample * len(setup.data.corpus.targets)


def _batch(setup: Setup, rows: int) -> tuple[Tensor, Tensor]:
    corpus = setup.data.corpus
    chosen = corpus.splits.train[:rows]
    return next(setup.data.read([chosen], False)), corpus.targets[chosen]
