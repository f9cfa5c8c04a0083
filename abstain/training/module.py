"""The public LightningModule: one network and one method, under any Trainer."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, cast

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities import dim_zero_cat

from abstain.losses.batch import Batch, Output, as_batch, inputs_of, select_rows
from abstain.losses.deferral import EXPERT, Deferring, tuning
from abstain.losses.numerics import full_precision
from abstain.losses.probing import learning_parts
from abstain.losses.risks import mean_risk
from abstain.losses.rule import decide
from abstain.losses.surrogate import Surrogate, cost_of, overrides, take_terms
from abstain.metrics.classes import (
    AUGRC,
    AURC,
    AbstentionLoss,
    DeferralLoss,
    MisclassificationError,
    RejectionRatio,
)
from abstain.networks.hugging_face import as_backbone
from abstain.networks.network import Network, RejectorKind, outputs_for_decision
from abstain.runtime.errors import InputError, require
from abstain.training.padding import rows_before_padding
from abstain.training.passes import Passes


class AbstentionModule(LightningModule):
    """Train a backbone with a method for abstaining, on loaders of tuples or dicts.

    It adds a linear head for the scores, and a rejector if the method uses one. After each epoch it
    logs `surrogate_loss`, `abstention_loss`, `misclassification_error` and `rejection_ratio`, with
    the prefix `train_`, `val_` or `test_`. For validation and test it also logs `aurc` and `augrc`.
    While fitting, a method's temperature or threshold is tuned on each epoch's validation outputs.
    On several devices, the validation and test metrics count each sample once, although Lightning's
    sampler repeats some.

    Args:
        backbone: maps a batch of inputs to features [B, `num_features`].
        method: the loss and the decision rule, such as `AdditiveCS(0.2)`. It must have one stage.
        num_classes: the number of classes. The targets run from 0 to `num_classes - 1`.
        num_features: the width of the backbone's output.
        rejector: what the rejector reads: the features, or the gaps between the top scores.
        optimizer: makes the optimizer from the parameters, as `partial(SGD, lr=0.1)` does. The
            default is AdamW at a rate of 0.003.
        lr_scheduler: makes a schedule from the optimizer. It steps after each epoch, or after each
            batch if it has `total_steps`. `ReduceLROnPlateau` watches `val_abstention_loss`.
        num_rows: for a method that keeps state for each row, a bound on the batches' "index".

    Example:
        >>> import torch
        >>> from abstain import AdditiveCS
        >>> backbone = nn.Sequential(nn.Linear(4, 32), nn.ReLU())
        >>> module = AbstentionModule(backbone, AdditiveCS(0.2), num_classes=3, num_features=32)
        >>> module(torch.zeros(5, 4)).scores.shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        backbone: nn.Module,
        method: Surrogate,
        num_classes: int,
        num_features: int,
        *,
        rejector: Literal["features", "scores"] = "features",
        optimizer: Callable[[Iterable[nn.Parameter]], Optimizer] | None = None,
        lr_scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        num_rows: int = 0,
    ) -> None:
        super().__init__()
        self.method = method
        self.make_optimizer = optimizer or partial(AdamW, lr=3e-3)
        self.make_scheduler = lr_scheduler
        self.build(backbone, num_classes, num_features, rejector, num_rows)

    def build(
        self, backbone: nn.Module, classes: int, features: int, rejector: RejectorKind, rows: int
    ) -> None:
        """Check the arguments, and make the network and the metrics."""
        require(isinstance(backbone, nn.Module), "backbone", "an nn.Module", backbone)
        require(classes >= 2, "num_classes", "at least 2", classes)
        require(rejector in ("features", "scores"), "rejector", "features or scores", rejector)
        factories = {"optimizer": self.make_optimizer, "lr_scheduler": self.make_scheduler}
        for name, factory in factories.items():
            is_valid = factory is None or callable(factory)
            require(is_valid, name, "a function that makes one", factory)
        kind = rejector if "rejector" in _parts_trained(self.method, classes) else None
        self.network = Network(
            lambda: (as_backbone(backbone), features), nn.Identity(), classes, kind
        )
        self.network.equip(self.method, rows)
        self.save_hyperparameters(
            {"num_classes": classes, "num_features": features, "rejector": rejector}
            | ({"num_rows": rows} if rows else {})
        )

        loss = DeferralLoss if isinstance(self.method, Deferring) else AbstentionLoss

        def metrics(prefix: str, **extra: Metric) -> MetricCollection:
            return MetricCollection(
                {
                    "abstention_loss": loss(cost_of(self.method)),
                    "misclassification_error": MisclassificationError(),
                    "rejection_ratio": RejectionRatio(),
                    **extra,
                },
                prefix=prefix,
                compute_groups=False,
            )

        self.train_metrics = metrics("train_")
        self.val_metrics = metrics("val_", aurc=AURC(), augrc=AUGRC())
        self.test_metrics = metrics("test_", aurc=AURC(), augrc=AUGRC())
        self._val_outputs = _GatheredOutputs()

    def forward(self, inputs: Tensor) -> Output:
        """Return the `scores` [B, K], the `rejector` [B] and the `features` [B, F]."""
        return cast(Output, self.network(inputs))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch = self.prepare_batch(batch, batch_idx)
        if overrides(self.deciding_method(), "training_loss"):
            loss, output = self.passes().step(self.method, batch)
        else:
            output = self(batch.inputs)
            with full_precision(self.device):
                loss = self.method.objective(output, batch)
        self.update_metrics("train", output, batch, loss)
        return loss

    def deciding_method(self) -> Surrogate:
        """Return the method itself, without anything that a subclass has added to its loss."""
        return self.method

    def passes(self) -> Passes:
        """Return the network as the method's `training_loss` is given it for one step."""
        return Passes(self, self.network, self)

    def decision_outputs(self, output: Output) -> tuple[Tensor, Tensor]:
        """Return the scores and the rejector by which the method decides, without gradients."""
        return outputs_for_decision(self.deciding_method(), output)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        output, batch, loss = self._evaluate(batch, batch_idx, self.trainer.val_dataloaders)
        self._log_loss("val", loss, batch)
        self._val_outputs.update(*self.decision_outputs(output), batch.target, self._expert(batch))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        output, batch, loss = self._evaluate(batch, batch_idx, self.trainer.test_dataloaders)
        self.update_metrics("test", output, batch, loss)

    def _evaluate(self, loaded: Any, batch_idx: int, loaders: Any) -> tuple[Output, Batch, Tensor]:
        """Return the output, the batch and the loss, without any samples that are repeats."""
        batch = self.prepare_batch(loaded)
        output = self(batch.inputs)
        rows = rows_before_padding(loaders, batch_idx, batch.size)
        if rows == batch.size:
            return output, batch, self.method.objective(output, batch)
        own_output = Output(*(values[:rows] for values in output))
        own_batch = select_rows(batch, torch.arange(rows))._replace(size=rows)
        if rows == 0:  # every rank must log a loss, and this one gets a weight of 0
            return own_output, own_batch, self.method.objective(output, batch)
        return own_output, own_batch, self.method.objective(own_output, own_batch)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        """Return the columns of `abstain predict` as tensors. An abstention predicts −1."""
        logits, rejector = self.decision_outputs(self(inputs_of(batch)))
        acceptance = self.method.acceptance(logits, rejector)
        decision = decide(logits, acceptance)
        return {
            "prediction": decision.prediction,
            "abstain": decision.abstain,
            "score": acceptance,
            "best_guess": decision.guess,
        }

    @torch.no_grad()
    def update_metrics(self, split: str, output: Output, batch: Batch, loss: Tensor) -> None:
        logits, rejector = self.decision_outputs(output)
        acceptance = self.method.acceptance(logits, rejector)
        metrics = getattr(self, f"{split}_metrics")
        metrics.update(logits, acceptance, batch.target, expert=self._expert(batch))
        self._log_loss(split, loss, batch)

    def on_train_epoch_end(self) -> None:
        self._log_metrics(self.train_metrics)

    def on_validation_epoch_end(self) -> None:
        """Tune the method on the outputs of all processes, and only then score its decisions."""
        logits, *by_sample = self._val_outputs.compute()
        self._val_outputs.reset()
        rejector, target, expert = torch.atleast_1d(*by_sample)  # `compute` squeezes a lone sample
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            tuning(self.method, expert)(logits, rejector, target, mean_risk)
        # Every process adds all the samples. The metrics are ratios, so that does not change them.
        acceptance = self.method.acceptance(logits, rejector)
        self.val_metrics.update(logits, acceptance, target, expert=expert)
        self._log_metrics(self.val_metrics)

    def on_test_epoch_end(self) -> None:
        self._log_metrics(self.test_metrics)

    def prepare_batch(self, batch: Any, batch_idx: int | None = None) -> Batch:
        """Turn what the loader yields into the batch that a method's objective takes."""
        return as_batch(batch)._replace(
            epoch=self.current_epoch, progress=self._progress(batch_idx)
        )

    def _progress(self, batch_idx: int | None) -> float:
        """Return the share of training that is done, by the Trainer's epochs or by its steps."""
        trainer = self.trainer
        epoch_fraction = 1 if batch_idx is None else batch_idx / trainer.num_training_batches
        by_epochs = (self.current_epoch + epoch_fraction) / max(1, trainer.max_epochs or 0)
        if trainer.max_steps <= 0:
            return min(1, by_epochs)
        by_steps = trainer.global_step / trainer.max_steps
        limits_epochs = (trainer.max_epochs or 0) > 0
        return min(1, max(by_steps, by_epochs) if limits_epochs else by_steps)

    def configure_optimizers(self) -> Any:
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        optimizer = self.make_optimizer(weights)
        if not self.make_scheduler:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        timing = {"interval": "step" if hasattr(scheduler, "total_steps") else "epoch"}
        if isinstance(scheduler, ReduceLROnPlateau):
            timing["monitor"] = "val_abstention_loss"
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **timing}}

    def _expert(self, batch: Batch) -> Tensor:
        """Return the expert's answer for each row. Without an expert, return the true labels."""
        return batch.extras[EXPERT] if isinstance(self.method, Deferring) else batch.target

    def _log_loss(self, split: str, loss: Tensor, batch: Batch) -> None:
        terms = take_terms(self.method) | {"surrogate_loss": loss}
        named = {f"{split}_{name}": value for name, value in terms.items()}
        # Lightning rounds the ranks' mean weight to an integer, which would bias the mean loss
        # if their batches differ in size. A multiple of the number of ranks needs no rounding.
        weight = batch.size * self.trainer.world_size
        self.log_dict(named, on_step=False, on_epoch=True, batch_size=weight, sync_dist=True)

    def _log_metrics(self, metrics: MetricCollection) -> None:
        self.log_dict({name: float(x) for name, x in metrics.compute().items()}, sync_dist=True)
        metrics.reset()


def _parts_trained(method: Surrogate, classes: int) -> tuple[str, ...]:
    """Return the network parts that the method trains. Refuse a method that needs stages."""
    expected = "a Surrogate that has been given its cost, such as AdditiveCS(0.2)"
    require(isinstance(method, Surrogate), "method", expected, method)
    first, *later = method.stages()
    parts = learning_parts(method, classes)[0]
    if later or first.loss is not method or first.rows != (0, 1) or "predictor" not in parts:
        raise InputError(
            f"{type(method).__name__} trains in stages, and AbstentionModule trains the whole "
            "network once, with one loss, on all rows. Use `abstain fit`, which runs the stages, "
            "or a method without them, such as AdditiveCS or Gamblers(cost, warm_up=0)."
        )
    return parts


class _GatheredOutputs(Metric):
    """Collects scores, rejector, target and expert over all batches and processes."""

    scores: list[Tensor]
    rejector: list[Tensor]
    target: list[Tensor]
    expert: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        for name in ("scores", "rejector", "target", "expert"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, rejector: Tensor, target: Tensor, expert: Tensor) -> None:
        self.scores.append(scores)
        self.rejector.append(rejector)
        self.target.append(target)
        self.expert.append(expert)

    def compute(self) -> tuple[Tensor, ...]:
        return tuple(map(dim_zero_cat, (self.scores, self.rejector, self.target, self.expert)))
